"""The protobuf messages of a .demo file, and the frames that hold them."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HEADER_BYTES = 33
MAX_FRAME_BYTES = 2**27
MAX_OBSERVATION_SIZE = 2**24
MAX_ACTION_SIZE = 2**16

# "type name = number", with * for repeated. Brain's `spaces` is ours; Unity's parser skips it.
_SCHEMA = {
    "Meta": "int32 api_version=1, bytes name=2, int32 number_steps=3, int32 number_episodes=4, "
    "float mean_reward=5",
    "ActionSpec": "int32 num_continuous=1, int32 num_branches=2, *int32 branch_sizes=3",
    "Brain": "int32 old_stacked=2, *int32 old_action_sizes=3, int32 old_action_type=6, "
    "bytes name=7, ActionSpec action_spec=9, bytes spaces=1000",
    "Floats": "*float data=1",
    "Observation": "*int32 shape=1, int32 compression=2, bytes compressed=3, Floats floats=4, "
    "*int32 channel_mapping=5, bytes name=8",
    "Info": "float reward=7, bool done=8, bool max_step_reached=9, int32 id=10, "
    "*bool action_mask=11, *Observation observations=13",
    "Action": "*float old_actions=1, *float continuous=6, *int32 discrete=7",
    "Pair": "Info info=1, Action action=2",
    "EarlyRecord": "*float action=4",  # an Info that holds its own action, with no Pair around it
}


def _build() -> dict[str, Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="demo.proto", package="demo", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for text in fields.split(", "):
            kind, field_name, number = text.lstrip("*").replace("=", " ").split()
            field = message.field.add(name=field_name, number=int(number))
            field.label = field_type.LABEL_REPEATED if text[0] == "*" else field_type.LABEL_OPTIONAL
            if kind in _SCHEMA:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".demo.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        n: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"demo.{n}")) for n in _SCHEMA
    }


_CLASSES = _build()
Meta, Brain, Pair = _CLASSES["Meta"], _CLASSES["Brain"], _CLASSES["Pair"]
EarlyRecord = _CLASSES["EarlyRecord"]


def to_frame(message: Any) -> bytes:
    body = message.SerializeToString()
    length, prefix = len(body), bytearray()
    if length > MAX_FRAME_BYTES:
        raise ValueError(f"A record of {length} bytes is over the limit of {MAX_FRAME_BYTES}.")
    while length >= 128:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + body


def read_frame(file: Any, size: int, limit: int = MAX_FRAME_BYTES) -> bytes:
    """The next frame's body, from a binary file of `size` bytes."""
    length = 0
    for shift in range(0, 35, 7):
        byte = file.read(1)
        if not byte:
            raise EOFError
        length |= (byte[0] & 127) << shift
        if byte[0] < 128:
            break
    if length > limit or byte[0] >= 128:
        raise ValueError(f"a frame claims {length} bytes or more, over the limit of {limit}")
    body = file.read(min(length, size))
    if len(body) < length:
        raise EOFError
    return body

"""The one way from an env's observation to its action. Nothing here imports Ray.

observation -> encoding -> filter -> network -> mask -> head -> exploration -> decoding -> env
"""

from .agent import Agent, Player
from .candidates import Candidates
from .columns import ACTIONS, DIST_INPUTS, NOISE_IN, NOISE_OUT, OBS, PREV_ACTIONS, PREV_REWARDS
from .decoding import Decoding
from .encoding import Encoding, non_finite
from .filter import Filter, RowFilter
from .history import History, Recalled
from .limits import LimitReader
from .mask import MaskReader

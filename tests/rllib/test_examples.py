from examples import self_play


def test_self_play_makes_no_illegal_move(command):
    """PettingZoo ends a game at one, with -1 for one player and 0 for the other."""
    self_play.main(1, "game")
    out = command("evaluate", "game", "--explore", "--episodes", 30).out
    assert "Returns ran from 0.00 to 0.00" in out

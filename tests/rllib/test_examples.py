from examples import self_play


def test_self_play_makes_no_illegal_move():
    outcomes = self_play.main(iterations=1, games=20)
    assert outcomes.pop("illegal moves") == 0 and outcomes.total() == 20

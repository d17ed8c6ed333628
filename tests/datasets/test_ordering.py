"""Which rows follow which: steps, dates, streams, ids, gaps and the flags at an episode's end."""

import pytest

from tfrl.errors import InputError

pytestmark = pytest.mark.quick


def log(header, rows):
    """Each row gets an action and a reward of 1."""
    return " ".join([f"action,reward,{header}", *(f"0.5,1,{row}" for row in rows.split(" "))])


@pytest.mark.parametrize(
    "times",
    [
        ["3", "2", "1"],
        ["2024-02-01", "2024-01-31", "2024-01-30"],
        ["01.02.2024", "31.01.2024", "30.01.2024"],
        ["03/01/2024", "02/01/2024", "01/01/2024"],
        ["2024-03-31T04:00+02:00", "2024-03-31T03:00+02:00", "2024-03-31T01:00+01:00"],
        ["2024-03", "2024-02", "2024-01"],
    ],
)
@pytest.mark.parametrize("ends", ["episode", "done"])
def test_step_sorts_rows_that_are_newest_first(csv, pairs, times, ends):
    rows = log(f"obs,time,{ends}", "3,{},0 2,{},0 1,{},0".format(*times))
    dataset = csv(rows, columns="step=time", max_episode_steps=3)
    assert pairs(dataset) == [(1, 2), (2, 3)]
    assert any("sorted by" in note and "time" in note for note in dataset.notes)
    with pytest.raises(InputError, match=r'row 3: time goes back.*`columns="step=time"`'):
        csv(rows, max_episode_steps=3)
    kept = csv(rows, columns="step=", max_episode_steps=3)
    assert pairs(kept) == [(3, 2), (2, 1)]
    assert not any("sorted" in note for note in kept.notes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,0,A 2,one,A 3,2,A", "'step', row 3: 'one' is not a number"),
        ("1,0,A 2,,A 3,2,A", "'step', row 3: the value is missing"),
        ("1,0,A 2,1,A 2,1,A 3,2,A", "'step', row 4: the step repeats"),
        ("1,0,A 2,1,A 3,0,A 4,1,A", "row 4: .*own id"),
        ("1,2024-01-01,A 2,2024-01-32,A", "row 3: '2024-01-32' is not a date"),
        ("1,01/02/2024,A 2,02/01/2024,A", "day or the month first"),
        ("1,0,A 2,1,A 5,4,A", 'row 4: the step jumps.*`step_gaps="cut"`'),
        ("1,0,A 2,1,NA", "'episode', row 3: the value is missing"),
    ],
)
def test_an_order_in_doubt_is_refused(csv, rows, message):
    with pytest.raises(InputError, match=message):
        csv(log("obs,step,episode", rows))


def test_names_of_phases_are_no_steps_unless_the_user_says_so(csv, pairs):
    rows = log("obs,step,episode", "1,heat,A 2,heat,A 3,cool,A")
    assert pairs(csv(rows)) == [(1, 2), (2, 3)]
    with pytest.raises(InputError, match="'heat' is not a number"):
        csv(rows, columns="step=step")


def test_a_gap_is_cut_or_joined_as_the_user_says(csv, pairs):
    rows = log("obs,step,episode", "1,0,A 2,1,A 4,3,A 5,4,A")
    assert pairs(csv(rows, step_gaps="join")) == [(1, 2), (2, 4), (4, 5)]
    cut = csv(rows, step_gaps="cut", max_episode_steps=5)
    assert pairs(cut) == [(1, 2), (4, 5)]
    assert cut.episode_returns.tolist() == [4]
    # The missing step counts towards the time limit, so the end is no terminal.
    assert cut.truncated.tolist() == [True, True]


def test_steps_that_start_again_mark_episodes(csv, pairs):
    assert pairs(csv(log("obs,step", "1,0 2,1 3,2 7,0 8,1"))) == [(1, 2), (2, 3), (7, 8)]


@pytest.mark.parametrize("steps", ["001122", "012345"])
def test_interleaved_environments_keep_their_own_states(csv, pairs, steps):
    rows = "1,0,{},0 11,1,{},0 2,0,{},1 12,1,{},0 5,0,{},0 13,1,{},0".format(*steps)
    dataset = csv(log("obs,env_id,step,terminated", rows))
    assert pairs(dataset) == [(1, 2), (2, 2), (11, 12), (12, 13)]
    assert dataset.terminated.tolist() == [False, True, False, False]
    named = csv(log("obs,rig,tick,terminated", rows), columns="stream=rig")
    assert pairs(named) == pairs(dataset)


def test_interleaved_environments_with_no_stream_are_refused(csv):
    with pytest.raises(InputError, match='`columns="stream=NAME"`'):
        csv(log("obs,rig,step,terminated", "1,0,0,0 11,1,0,0 2,0,1,1 12,1,1,1"))


@pytest.mark.parametrize("same", ["1.0", "01", "\u00a01", '"1,0"'])
def test_one_id_in_two_spellings_is_one_episode(csv, pairs, same):
    assert pairs(csv(log("obs,episode", f"1,1 2,{same} 3,1.1 4,1.10"))) == [(1, 2)]


def test_a_flag_on_an_episodes_last_two_rows_ends_it_once(csv, pairs):
    dataset = csv(log("obs,terminals,episode_terminals", "1,0,0 2,1,0 3,1,1 7,0,0 8,0,1"))
    assert pairs(dataset) == [(1, 2), (2, 3), (3, 3), (7, 8)]
    assert dataset.episode_returns.tolist() == [3, 2]
    assert dataset.terminated.tolist() == [False, False, True, False]


def test_rlds_padding_is_no_step(csv, pairs):
    rows = (
        "obs,action,reward,is_first,is_last,is_terminal 1,left,1,1,0,0 2,right,1,0,0,0 "
        "3,pad,0,0,1,1 7,left,1,1,0,0 8,left,1,0,0,0 9,pad,0,0,1,0"
    )
    dataset = csv(rows)
    assert pairs(dataset) == [(1, 2), (2, 3), (7, 8), (8, 9)]
    assert dataset.terminated.tolist() == [False, True, False, False]
    assert dataset.action_space.labels == ["left", "right"]
    assert len(csv(rows, columns="episode_ends=is_last")) == 5


def test_rllibs_plural_flags(csv):
    dataset = csv(log("obs,new_obs,terminateds,truncateds", "1,2,1,0 3,4,0,1"))
    assert dataset.terminated.tolist() == [True, False]


def test_transitions_with_no_episode_ends_are_cut_where_they_do_not_follow_on(csv, pairs):
    dataset = csv("s,a,r,sp 1,0,1,2 2,1,1,3 7,0,1,8")
    assert pairs(dataset) == [(1, 2), (2, 3), (7, 8)]
    assert dataset.truncated.tolist() == [False, True, True]

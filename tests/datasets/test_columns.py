import pytest

from tfrl.datasets.table.roles import assign_roles, parse_columns
from tfrl.datasets.table.table import LazyColumn, Part, Table
from tfrl.errors import InputError


def assign(names, columns=None):
    table = Table(
        "log.csv", [Part("log.csv", 0, [LazyColumn(name, 0, None) for name in names.split(",")])]
    )
    roles = assign_roles(table, parse_columns(columns))
    return {role: "+".join(found) for role, found in roles.items()}


def test_known_names_in_any_spelling_and_numbers_in_order():
    assert assign("Episode ID,Obs_10,Obs_2,ACTION,action_prob,Reward,reward_to_go") == {
        "observations": "Obs_2+Obs_10",
        "actions": "ACTION",
        "rewards": "Reward",
        "episode": "Episode ID",
        "action_probability": "action_prob",
    }


@pytest.mark.parametrize(
    "columns",
    [
        "observations=temp+flow,actions=valve,rewards=gain,episode=batch",
        "obs=T*+f*, action=Valve, reward=gain, episode=batch",
        {"observations": ["temp", "flow"], "actions": "valve", "rewards": "g*", "episode": "batch"},
    ],
)
def test_the_user_names_other_columns(columns):
    assert assign("batch,flow,temp,valve,gain,state", columns) == {
        "observations": "temp+flow",
        "actions": "valve",
        "rewards": "gain",
        "episode": "batch",
    }


def test_a_wildcard_leaves_other_roles_their_columns():
    assert assign("x,y,action,reward,done", "observations=*")["observations"] == "x+y"
    roles = assign("obs_x,obs_y,obs_next_0,obs_next_1,action,reward,done", "observations=obs*")
    assert roles["observations"] == "obs_x+obs_y"


def test_next_observations_line_up_with_observations():
    names = "obs_x,obs_y,next_obs_y,next_obs_x,heat,action,reward,done"
    assert assign(names)["next_observations"] == "next_obs_x+next_obs_y"
    assert assign(names, "observations=obs_y")["next_observations"] == "next_obs_y"
    assert "next_observations" not in assign(names, "observations=heat+obs_x")
    assert "next_observations" not in assign("obs,next_obs,state,a,r", "observations=state")


def test_sp_follows_s_and_is_otherwise_a_set_point():
    assert assign("s_0,s_1,a,r,sp_1,sp_0")["next_observations"] == "sp_0+sp_1"
    assert assign("s,a,r,s'")["next_observations"] == "s'"
    assert assign("pv,sp,action,reward,done", "observations=*")["observations"] == "pv+sp"


def test_a_named_role_is_kept_and_an_empty_one_takes_no_column():
    names = "obs,action,reward,terminated,truncated,done,step"
    assert "done" not in assign(names)
    assert assign(names, "done=done")["done"] == "done"
    assert assign(names)["step"] == "step"
    assert "step" not in assign(names, "step=")


@pytest.mark.parametrize(
    ("names", "columns", "message"),
    [
        ("temp,action,reward,done", None, 'columns="observations=NAME.*temp, action'),
        ("obs,state,action,reward,done", None, "could be obs or state"),
        ("obs,action,reward,done", "observations=tmp", "'tmp'.*none of"),
        ("obs,action,reward,done", "prizes=reward", "'prizes'.*rewards"),
        ("obs,action,reward,done", "observations", "ROLE=NAME"),
        ("obs,action,reward,done", "obs=obs,observations=obs", "twice"),
        ("obs,action,reward,done", "episode=rew*", "other roles"),
        ("obs,action,gain,cost,done", "rewards=gain+cost", "one column for rewards"),
    ],
)
def test_mistakes_say_how_to_mend_them(names, columns, message):
    with pytest.raises(InputError, match=message):
        assign(names, columns)

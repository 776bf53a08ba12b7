import pytest

from baselines import compare
from baselines.common.settings import read_command, split_flags, typed_settings
from baselines.ppo2 import Config


def settings(*words, defaults=None):
    return typed_settings(split_flags(words), Config, defaults)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--num-timesteps=2e7"], {"total_timesteps": 20_000_000}),
        (["--num_timesteps", "2e7"], {"total_timesteps": 20_000_000}),
        (["--max_timesteps=1", "--num_timesteps=2", "--max_timesteps=3"], {"total_timesteps": 3}),
        (["--ent-coef", "-0.5"], {"ent_coef": -0.5}),
        (["--clip_vf", "--layer_norm"], {"clip_vf": True, "layer_norm": True}),
        (["--clip_vf=false"], {"clip_vf": False}),
        (["--load_path=a=b"], {"load_path": "a=b"}),
        (["--log_path=1e3"], {"log_path": "1e3"}),
        (["--policy", "cnn"], {"network": "cnn"}),
        (["--max_grad_norm=None", "--value_network=None"], {"max_grad_norm": None, "value_network": None}),
        (["--activation=tf.nn.relu"], {"activation": "tf.nn.relu"}),
        (["--info_keywords=a, sum:b"], {"info_keywords": ["a", "sum:b"]}),
        (["--info_keywords=[a,b]"], {"info_keywords": ["a", "b"]}),
        (["--info_keywords=('a', 'b')"], {"info_keywords": ("a", "b")}),
        (["--wrappers="], {"wrappers": []}),
        (['--env_kwargs={"a": true}', "--env-kwargs.b=4x4"], {"env_kwargs": {"a": True, "b": "4x4"}}),
    ],
)
def test_words_become_settings(words, expected):
    assert settings(*words) == expected


def test_an_entry_joins_the_default_dict_and_a_whole_dict_replaces_it():
    defaults = {"env_kwargs": {"a": 1, "b": 2}}
    assert settings("--env_kwargs.b=3", defaults=defaults) == {"env_kwargs": {"a": 1, "b": 3}}
    assert settings("--env_kwargs={'b': 3}", defaults=defaults) == {"env_kwargs": {"b": 3}}


def test_a_list_takes_the_words_up_to_the_next_flag_and_may_be_repeated():
    words = "1 --out a.md b.md --minimize 2 --out=c.md 3 --metric loss 4".split()  # noqa: SIM905
    flags = read_command(words, compare._Flags, "", "folders")
    assert (flags.folders, flags.out) == (["1", "2", "3", "4"], ["a.md", "b.md", "c.md"])
    assert (flags.minimize, flags.metric) == (True, "loss")

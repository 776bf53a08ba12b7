"""What a release offered stays. Run this file to add new names to the record; never take one out."""

import fnmatch
import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

import baselines
from baselines.common._system import old_names

RECORD = Path(__file__).with_name("data") / "public.json"
# The members that the manual or the examples use, by the classes that have them.
MEMBERS = {
    "*:Model": "predict step value initial_state parameters save load close config __enter__ __exit__",
    "ppo2:Model": "loss loss_settings make_policy outputs_for_loss update",
    "ppo2:Runner": "run learning_rewards",
    "ppo2:Batch": "extras returns _replace",
    "deepq:Model": "q_values save_act __call__",
    "sac_discrete:Model": "q_values",
    "sac:Model": "q_values actor critics critic_loss actor_loss noise_for_loss loss_random objectives gradient_steps",
    "common.off_policy:ActorAndCritics": "actor critics critic_layers q",
    "common.off_policy:ContinuousRunner": "explore draw",
    "ppo1:Model": "act",
    "ippo:Model": "agents learners",
    "acktr_cont:Model": "value_function",
    "acktr_cont:NeuralNetValueFunction": "fit predict",
    "common.policy_model:PolicyModel": "supports_recurrence make_policy forward theta parts layout engine random xla "
    "spaces config ranks",
    "common.policies:Outputs": "distribution values extras",
    "common.distributions:*Pd": "neglogp entropy kl mode sample",
    "common.runners:RolloutRunner": "collect learning_rewards model",
    "common.runners:Rollout": "inputs actions values",
    "common.graph.engine:Engine": "function",
    "common.graph.descent:GradientDescent": "run",
    "common.training:Training": "updates record spaces stepper model config ranks tally statistics __enter__ __exit__",
    "common.training:Progress": "remaining",
    "common.training:Tally": "recent mean_score",
    "common.callbacks:Callback": "on_start on_step on_episode on_update on_end",
    "common.stepper:Transition": "rewards dones infos",
    "common.kfac:KfacOptimizer": "step",
    "common.tensor_env:TensorEnv": "reset step observe render as_gymnasium register noise_size max_episode_steps "
    "render_fps",
    "common.playback:Video": "data score steps save",
    "common.cg:Solution": "x converged residuals",
    "common.vec_env:VecEnv": "reset step step_async step_wait seed render get_images close num_envs "
    "observation_space action_space get_attr set_attr env_method",
    "common.vec_env:VecEnvWrapper": "venv",
    "common.vec_env:VecNormalize": "normalize_obs ob_rms ret_rms",
    "common.running_mean_std:*MeanStd": "update mean var count",
    "common.schedules:*Schedule": "value",
    "common.plot_util:Result": "dirname metadata monitor progress",
    "deepq:*ReplayBuffer": "add sample",
    "deepq:PrioritizedReplayBuffer": "update_priorities",
    "logger:Logger": "log logkv logkv_mean dumpkvs log_config log_graph log_image close",
}


def public_modules(package=baselines):
    yield package
    for found in pkgutil.iter_modules(package.__path__):
        if not found.name.startswith("_") and found.name != "tf1":  # whose import would turn the switch on
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            yield from public_modules(module) if found.ispkg else [module]


def offered(module):
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return getattr(module, "__all__", [name for name in own if not name.startswith("_")])


def arguments(thing):
    """Names in order, with those that go only by keyword after a star."""
    if inspect.isclass(thing) and issubclass(thing, tuple):
        return " ".join(thing._fields)
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not (inspect.isfunction(function) and function.__module__.startswith("baselines")):
        return ""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    ordered = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    return " ".join([*ordered, "*", *keywords] if keywords else ordered)


def has_member(cls, name):
    """Methods, properties and fields count, and so does what an instance sets on itself."""
    own = (base for base in cls.__mro__ if base.__module__.startswith("baselines"))
    sets = re.compile(rf"^ +(?:(?:self\.\w+, )*self\.{name}\b[^=(\n]*= |{name}: )", re.MULTILINE)
    return name in dir(cls) or any(sets.search(inspect.getsource(base)) for base in own)


def public_things():
    """Modules, what they offer, and the promised members, by their paths."""
    things = {}
    modules = {module.__name__: module for module in public_modules()}
    for path, module in (modules | {path: importlib.import_module(path) for path in old_names.MODULES}).items():
        things[path] = module
        names = [*offered(module), *" ".join(old_names.NAMES.get(path, {}).values()).split()]
        things |= {f"{path}:{name}": getattr(module, name) for name in names}
    for pattern, members in MEMBERS.items():
        for path in fnmatch.filter(things, f"baselines.{pattern}"):
            if path.partition(":")[0].count(".") == pattern.count(".") + 1:  # once, and not for each file that has it
                cls = things[path]
                present = (name for name in members.split() if has_member(cls, name))
                things |= {f"{path}.{name}": getattr(cls, name, None) for name in present}
    return things


def surface():
    return {path: arguments(thing) for path, thing in public_things().items()}


def test_every_name_and_argument_on_record_is_still_offered():
    now, record = surface(), json.loads(RECORD.read_text())
    assert not record.keys() - now.keys()
    for name, recorded in record.items():
        ordered, still = recorded.partition("*")[0].split(), now[name].split()
        assert still[: len(ordered)] == ordered and set(recorded.split()) - {"*"} <= set(still), name


def test_nothing_becomes_public_by_accident():
    assert surface().keys() <= json.loads(RECORD.read_text()).keys()


if __name__ == "__main__":
    earlier = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    RECORD.write_text(json.dumps(earlier | surface(), indent=0, sort_keys=True) + "\n")

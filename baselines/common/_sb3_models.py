"""Stable-Baselines3's saved models as checkpoints of ours, without PyTorch and without running any code."""

import base64
import io
import itertools
import math
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, flatdim

from baselines.common._files import Archive, reporting_damage
from baselines.common._original_checkpoints import ArrayUnpickler, Inert
from baselines.common._sb3_settings import DEFAULTS, UNKNOWN, Settings, translated
from baselines.common.errors import UsageError
from baselines.common.settings.config import Sb3Settings
from baselines.common.spaces import Spaces, is_channel_first, is_image

Arrays = dict[str, np.ndarray]
_STORAGES = {"torch.FloatStorage": "f4", "torch.DoubleStorage": "f8", "torch.HalfStorage": "f2"}
_COPIES = re.compile(r"\w+_target\.|((pi|vf)_)?features_extractor\.")  # of weights that another name has too
_REMEDY = "Give the model's own file as vecnormalize_path, or vecnormalize_path=none if it took raw observations."


def _unpickled(source: Any) -> Any:
    """The object in some bytes, or behind an entry of the member `data`."""
    content = base64.b64decode(source[":serialized:"]) if isinstance(source, dict) else source
    return content and ArrayUnpickler(io.BytesIO(content), stands_in=True).load()


def _tensors(content: bytes) -> Arrays:
    """The arrays of a .pth file, which is an unpacked zip of a pickle and of each tensor's bytes."""
    if not content.startswith(b"PK"):
        raise UsageError("These weights are from before PyTorch 1.6. Load and save them again in Stable-Baselines3.")
    archive, tensors = zipfile.ZipFile(io.BytesIO(content)), {}
    if sum(math.inf if each.compress_type else each.compress_size for each in archive.filelist) > len(content):
        raise ValueError("its weights are packed")
    members = {each.filename.partition("/")[2]: archive.read(each) for each in archive.filelist}
    for name, tensor in _unpickled(members["data.pkl"]).items():
        (_, kind, key, *_), offset, shape, strides = tensor.arguments[:4]
        dtype = np.dtype((">" if members.get("byteorder") == b"big" else "<") + _STORAGES.get(kind.name, "i8"))
        stored = np.frombuffer(members[f"data/{key}"], dtype)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(offset, *strides, 0) < 0 or last >= stored.size:  # NumPy's own check passes any view of no bytes
            raise ValueError(f"{name} reaches past its bytes")
        tensors[name] = np.ndarray(shape, dtype, stored[offset:], strides=[each * dtype.itemsize for each in strides])
    if sum(each.nbytes for each in tensors.values()) > 3 * len(content):  # a shared extractor is listed three times
        raise ValueError("its weights repeat the same bytes")
    return tensors


def _space(saved: Inert) -> Space:
    state = saved.state
    match re.sub(r"^gym(nasium)?\.spaces\.\w+\.", "", saved.name):
        case "Box":
            return Box(state["low"], state["high"], dtype=state["dtype"].dtype)
        case "Discrete":
            return Discrete(int(state["n"]))
        case "MultiDiscrete":
            return MultiDiscrete(state["nvec"])
        case "MultiBinary":
            return MultiBinary(np.asarray(state["n"]).tolist())
        case "Dict" if not any(part.name.endswith("Dict") for part in state["spaces"].values()):
            return Dict([(key, _space(part)) for key, part in state["spaces"].items()])
    raise UsageError(f"The model's space {saved.name} is not supported.")


def _is_pixels(part: Any) -> bool:
    """Whether Stable-Baselines3 takes it for an image, which it scales, and saves with its channels first."""
    is_bytes = isinstance(part, Box) and len(part.shape) == 3 and part.dtype == np.uint8
    return is_bytes and not part.low.any() and bool(np.all(part.high == 255))


def _schedule(entry: Any) -> object:
    """Stable-Baselines3's and the Zoo's own are known by their names. Any other is code, and must be given again."""
    if not isinstance(entry, dict):
        return entry or UNKNOWN  # the Zoo loads a model with a rate of 0, and may save it so
    values = [value for _, value, _ in pickletools.genops(base64.b64decode(entry[":serialized:"]))]
    names = {value.partition(".")[0] for value in values if isinstance(value, str)}
    match [value for value in values if isinstance(value, float)]:
        case [number] if names & {"ConstantSchedule", "constant_fn"}:
            return number
        case [number] if names & {"SimpleLinearSchedule", "linear_schedule"}:
            return f"lin_{number}"
        case [start, end, share] if "LinearSchedule" in names:
            return f"lambda f: {start} + {end - start} * min(1, (1 - f) / {share})"
    return UNKNOWN


def _algorithm(data: Settings) -> str:
    """A file does not name it."""
    module = data["policy_class"]["__module__"]
    match module.split("."):
        case ["stable_baselines3", "common", _] if "cg_max_steps" not in data:  # which TRPO has
            return "ppo2" if "clip_range" in data else "a2c"
        case ["stable_baselines3", "dqn" | "sac" | "td3" as package, _] if "model_class" not in data:  # the old HER
            is_ddpg = (data.get("policy_delay"), data.get("target_noise_clip")) == (1, 0)
            return "ddpg" if is_ddpg else package.replace("dqn", "deepq")
    raise UsageError(f"Only PPO, A2C, DQN, SAC, TD3 and DDPG load. This is another algorithm, or a policy of {module}.")


def _their_settings(data: Settings, alg: str) -> Settings:
    """As an entry of the Zoo would give them."""
    found = {name: data[name] for name in DEFAULTS[alg] if data.get(name) is not None} | {"optimizer_class": "Adam"}
    found |= {name: _schedule(found[name]) for name in found.keys() & {"learning_rate", "clip_range", "clip_range_vf"}}
    found |= {name: _unpickled(value) for name, value in found.items() if ":serialized:" in str(value)}
    if isinstance(period := found.get("train_freq"), Inert):
        found["train_freq"] = period.arguments[0], period.arguments[1].arguments[0]
    for name, value in data["policy_kwargs"].items():  # beside its pickle, it shows each class as text
        if (name in ("squash_output", "use_expln") and value) or (name == "clip_mean" and value != 2):
            raise UsageError(f"The policy acts with {name}={value}, which has no equivalent here.")
        if not name.startswith(":"):
            found[name] = re.sub(r"^<class '(.*)'>$", r"\1", value) if isinstance(value, str) else value
    if noise := _unpickled(data.get("action_noise")):
        noise = noise.state.get("_base_noise", noise)
        kind, sizes = noise.name.rpartition(".")[2], np.unique(noise.state.get("_sigma", ()))
        found |= {"noise_type": kind, "noise_std": sizes[0]} if len(sizes) == 1 else {"action_noise": kind}
    if (buffer := (data.get("replay_buffer_class") or {}).get("__module__")) != "stable_baselines3.common.buffers":
        found |= {"replay_buffer_class": buffer, "replay_buffer_kwargs": data.get("replay_buffer_kwargs")}
    return found


def _channels_last(shape: tuple[int, ...]) -> np.ndarray:
    """For each entry of a flattened [H, W, C] image, its place in the flattened [C, H, W] one."""
    return np.arange(math.prod(shape)).reshape(shape).transpose(1, 2, 0).ravel()


class _Weights:
    """Moves a policy's tensors to `ours`, under the names and in the layout of the network `sb3`."""

    def __init__(self, theirs: Arrays, parts: dict[str, Any], turned: list[str]) -> None:
        """`turned` has the keys of the images whose channels Stable-Baselines3 moved to the front."""
        self.theirs, self.ours, self._parts, self._turned, self.cnn_features = theirs, Arrays(), parts, turned, 0
        if sum(map(flatdim, parts.values())) > 64 * sum(each.size for each in theirs.values()):
            raise ValueError("its observations are too large for its weights")

    def layers(self, prefix: str) -> list[str]:
        """The dense layers of a sequence, between which activations stand."""
        names = (f"{prefix}.{index}" for index in itertools.count(0, 2))
        return list(itertools.takewhile(lambda name: f"{name}.weight" in self.theirs, names))

    def dense(self, ours: str, theirs: str, order: Any = ()) -> None:
        """`order` has the places that the first inputs had. A critic's action follows those."""
        weights = self.theirs.pop(f"{theirs}.weight").T
        kernel, bias = ("weights", "biases") if ours.endswith("fully_connected") else "wb"
        self.ours[f"{ours}/{kernel}"] = np.concatenate([weights[list(order)], weights[len(order) :]])
        self.ours[f"{ours}/{bias}"] = self.theirs.pop(f"{theirs}.bias")

    def trunk(self, scope: str, extractor: str) -> np.ndarray:
        """Move any convolutions. Returns the place that each feature had, since our keys are sorted."""
        orders, start = {}, 0
        for key, part in self._parts.items():
            cnn = f"{extractor}.extractors.{key}" if key else extractor
            own = f"{scope}/part{sorted(self._parts).index(key)}" if len(self._parts) > 1 else scope
            is_turned = key in self._turned or is_channel_first(part)
            order = _channels_last(part.shape) if is_turned else np.arange(flatdim(part))
            if layers := self.layers(f"{cnn}.cnn"):
                if not is_turned:
                    raise UsageError(f"The model reads images of {part.shape} as [C, H, W], unlike any network here.")
                for number, layer in enumerate(layers, start=1):
                    self.ours[f"{own}/c{number}/w"] = self.theirs.pop(f"{layer}.weight").transpose(2, 3, 1, 0)
                    self.ours[f"{own}/c{number}/b"] = self.theirs.pop(f"{layer}.bias").reshape(1, -1, 1, 1)
                sides = (((side - 8) // 4 - 3) // 2 - 1 for side in part.shape[1:])  # after the three convolutions
                self.dense(f"{own}/fc1", f"{cnn}.linear.0", _channels_last((64, *sides)))
                self.cnn_features = len(self.ours[f"{own}/fc1/b"])
                order = np.arange(self.cnn_features)
            orders[key], start = start + order, start + len(order)
        return np.concatenate([orders[key] for key in sorted(orders)])

    def branch(self, scope: str, hidden: list[str], heads: dict[str, str], order: Any) -> list[int]:
        """Move hidden layers and the output layers on them. Returns the hidden widths."""
        for index, layer in enumerate(hidden):
            self.dense(f"{scope}/mlp_fc{index}", layer, () if index else order)
        for ours, theirs in heads.items():
            self.dense(ours, theirs, () if hidden else order)
        return [len(self.ours[f"{scope}/mlp_fc{index}/b"]) for index in range(len(hidden))]

    def of_actor_critic(self, shares: bool) -> Settings:
        """PPO's and A2C's. Like the two below, it returns the widths, which the settings need not show."""
        order = self.trunk("pi", "features_extractor" if shares else "pi_features_extractor")
        value_order = order if shares else self.trunk("vf", "vf_features_extractor")
        if shared := self.branch("pi/shared", self.layers("mlp_extractor.shared_net"), {}, order):
            order = value_order = np.arange(shared[-1])
        actor = self.branch("pi", self.layers("mlp_extractor.policy_net"), {"pi": "action_net"}, order)
        critic = self.branch("vf", self.layers("mlp_extractor.value_net"), {"vf": "value_net"}, value_order)
        self._deviations("pi/logstd", "log_std", "pi", () if actor else order)
        return {"shared_hidden": shared, "num_hidden": actor, "value_hidden": critic}

    def of_q_network(self) -> Settings:
        *hidden, head = self.layers("q_net.q_net")
        order = self.trunk("q_func", "q_net.features_extractor")
        return {"num_hidden": self.branch("q_func", hidden, {"q_func/action_value/fully_connected": head}, order)}

    def of_actor_and_critics(self, count: int) -> Settings:
        *hidden, mean = *self.layers("actor.latent_pi"), *(self.layers("actor.mu") or ["actor.mu"])
        heads = {"pi/mean": mean} | ({"pi/spread": "actor.log_std"} if "actor.log_std.bias" in self.theirs else {})
        actor = self.branch("pi", hidden, heads, order := self.trunk("pi", "actor.features_extractor"))
        self._deviations("pi/sde_logstd", "actor.log_std", "pi/mean", () if actor else order)
        order = self.trunk("q/encoder", "critic.features_extractor")
        for index in range(count):
            *hidden, head = self.layers(f"critic.qf{index}")
            critic = self.branch(f"q/{index}", hidden, {f"q/{index}/value": head}, order)
        return {"num_hidden": actor, "value_hidden": critic}

    def _deviations(self, ours: str, theirs: str, mean: str, order: Any) -> None:
        """One for each action, or with gSDE one for each weight of the mean."""
        if (logstd := self.theirs.pop(theirs, None)) is not None and logstd.ndim == 2:
            logstd = np.broadcast_to(logstd[order] if len(order) else logstd, self.ours[f"{mean}/w"].shape)
        self.ours |= {} if logstd is None else {ours: np.atleast_2d(logstd)}


def _by_key(observation: Any) -> dict[str, Any]:
    """A Dict's parts, or any other under the key ""."""
    return dict(observation.items()) if isinstance(observation, dict | Dict) else {"": observation}


def _statistics(path: Path, data: Settings, parts: dict[str, Any], given: str | None) -> Settings:
    """Those of the model's VecNormalize, in our checkpoints' form."""

    def of(running: Inert) -> Settings:
        return {"mean": running.state["mean"], "variance": running.state["var"], "count": float(running.state["count"])}

    # PPO and A2C keep a raw observation only in a VecNormalize. The others always keep one: what their last input
    # was before a VecNormalize, or else the input before it. Loading a model into an environment drops the last input.
    has_replay, last, raw = "buffer_size" in data, data.get("_last_obs"), data.get("_last_original_obs")
    if given == "none" or (data["num_timesteps"] and not (given or raw)):
        return {}
    of_callback = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1.pkl", path.stem, count=1)
    names = of_callback, f"{path.stem}/vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl"
    file = Path(given).expanduser() if given else next(filter(Path.is_file, map(path.parent.joinpath, names)), None)
    boxes = {key: part for key, part in parts.items() if isinstance(part, Box) and not is_image(part)}
    both = [_by_key(_unpickled(each)) for each in (last, raw)] if has_replay and last and raw and not given else []
    pairs = {key: (both[0][key][0], both[1][key][0]) for key in boxes if both}
    if file is None:
        if (raw and not has_replay) or any(_is_normalized(*pair, boxes[key]) for key, pair in pairs.items()):
            raise UsageError(f"{path} learned inside a VecNormalize, and no vecnormalize.pkl lies beside it. {_REMEDY}")
        return {}
    with reporting_damage(file, "a saved VecNormalize"):
        state = _unpickled(file.read_bytes()).state
        found = {"rewards": of(state["ret_rms"])} if state["norm_reward"] else {}
        saved = {key: of(running) for key, running in _by_key(state["obs_rms"]).items()} if state["norm_obs"] else {}
        there, here = {key: own["mean"].shape for key, own in saved.items()}, {key: boxes[key].shape for key in boxes}
        if saved and there != here:
            raise UsageError(f"{file} normalises the shapes {there}. It must cover every Box but images: {here}.")
        clip, epsilon = float(state["clip_obs"]), float(state["epsilon"])
        for key, (seen, values) in pairs.items():
            if own := saved.get(key):
                values = np.clip((values - own["mean"]) / np.sqrt(own["variance"] + epsilon), -clip, clip)
            if not np.allclose(seen, values, atol=0.1):  # statistics drift a little between two saves
                raise UsageError(f"{file} does not normalise as {path} last saw, so it may be another's. {_REMEDY}")
    by_place = {str(sorted(parts).index(key)): own for key, own in saved.items()}
    observations = {"parts": by_place, "clip": clip, "epsilon": epsilon, "variance_floor": 0.0}
    return found | ({"observations": observations} if saved else {})


def _is_normalized(seen: np.ndarray, raw: np.ndarray, box: Box) -> bool:
    """Whether the two cannot be successive observations. Nothing else gives a VecNormalize away."""
    return seen.dtype != raw.dtype or seen.shape != raw.shape or (raw in box and seen not in box)


def as_checkpoint(archive: Archive, path: Path, given: Sb3Settings) -> tuple[Settings, Spaces]:
    """All of a checkpoint but the record of its spaces, and those."""
    data = archive.json("data")
    alg = _algorithm(data)
    theirs, observation = _their_settings(data, alg), _space(_unpickled(data["observation_space"]))
    settings, lacking = translated(alg, theirs)
    parts = _by_key(observation)
    # It turns an image unless the first axis is the shortest already.
    shapes = {key: np.roll(part.shape, -1) for key, part in parts.items() if _is_pixels(part)}
    turned = [key for key, shape in shapes.items() if shape.argmin() and not given.channels_first]
    weights = _Weights(_tensors(archive.read("policy.pth")), parts, turned)
    if "nsteps" in settings:
        shares = theirs.get("share_features_extractor", True)
        widths = weights.of_actor_critic(shares)
        settings["value_network"] = None if shares and (weights.cnn_features or widths["shared_hidden"]) else "copy"
    else:
        widths = weights.of_q_network() if alg == "deepq" else weights.of_actor_and_critics(settings["num_critics"])
    if settings.get("tune_alpha"):
        weights.ours["pi/log_alpha"] = _tensors(archive.read("pytorch_variables.pth"))["log_ent_coef"]
    if unknown := [name for name in weights.theirs if not _COPIES.match(name)]:
        raise UsageError(f"{path} has the custom weights {', '.join(unknown[:5])}, which are not read.")
    settings["network_kwargs"] |= widths | {"cnn_features": weights.cnn_features}

    images = [part for part in parts.values() if is_image(part)]
    settings["scale_images"] &= any(map(_is_pixels, images))
    scales = {(_is_pixels(part), bool(np.all(part.high == 255))) for part in images}
    if len(scales) > 1 or (weights.cnn_features and not settings["scale_images"] and any(full for _, full in scales)):
        raise UsageError(f"{path} leaves an image unscaled, in a CNN or beside others, that would be scaled here.")
    statistics = _statistics(path, data, parts, given.vecnormalize_path)
    settings |= {f"normalize_{kind}": kind in statistics for kind in ("observations", "rewards")}
    parts |= {key: Box(0, 255, shapes[key], np.uint8) for key in turned}
    observation = Dict(parts) if isinstance(observation, Dict) else parts[""]
    checkpoint = {
        "algorithm": alg,
        "env": {"python_object": "an unnamed environment"},
        "settings": {"env_kwargs": {}, "wrappers": []} | settings,
        "model": {"parameters": weights.ours, "statistics": statistics, "parts": {}},
        "epsilon": data.get("exploration_rate", 0.0),
        "lacking": lacking,
    }
    return checkpoint, Spaces(observation, _space(_unpickled(data["action_space"])))

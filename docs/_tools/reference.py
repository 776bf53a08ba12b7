"""Write docs/reference from the code: python -m docs._tools.reference"""

import contextlib
import functools
import importlib
import inspect
import io
import re
from pathlib import Path
from unittest import mock

from baselines.__main__ import COMMANDS
from baselines.common._resolution import BUILT_IN, all_presets, find_algorithm
from baselines.common.models import get_network_builder, network_options, registered_names
from baselines.common.settings import COMMON_COLUMNS, default_of, explanation
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import LIMITS, describe, field_names
from baselines.common.settings.formulas import Formula

FOLDER = Path(__file__).parents[1] / "reference"
_COMMANDS = [name for name in COMMANDS if name not in ("tf1", "demo")]
_CONFIGS = {name: find_algorithm(name).Config for name in BUILT_IN}


def _code(value):
    return f"`{value}`"


def _prose(text):
    """A help text or a docstring, in which only backticks mean anything to Markdown."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2])
    return "`".join(parts)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines)


def _values(settings):
    return ", ".join(_code(f"{name}={value}") for name, value in settings.items())


def _settings_table(config, names):
    def row(name):
        may_change = " A resumed run may change it." * describe(config, name).may_change
        return _code(name), _code(default_of(config, name)), _prose(explanation(config, name) + may_change)

    return _table(("setting", "default", "meaning"), map(row, names))


def _summary(thing):
    return _prose((inspect.getdoc(thing) or "").partition("\n\n")[0])


def _settings():
    yield "# Settings of every algorithm"
    yield (
        "Each setting is a flag of `baselines.run` and a keyword of `fit`. [Each algorithm](algorithms.md) adds its "
        "own, and it or a preset may change these defaults."
    )
    for group in reversed(RunConfig.__bases__):
        yield f"## {group.__name__.removesuffix('Settings')}"
        yield _settings_table(RunConfig, field_names(group))
    yield "## Networks"
    yield "`network` takes these names. Their options are given like any other setting."
    rows = (
        (_code(name), _values(network_options(name)[0]), _summary(get_network_builder(name)))
        for name in registered_names()
        if get_network_builder(name).__module__.startswith("baselines.")
    )
    yield _table(("network", "options", "what it is"), rows)
    yield "## Limits"
    yield "A setting past its limit is refused. For a list of sizes, the limit holds for each entry."
    names = {limit: [name for name in LIMITS if LIMITS[name] == limit] for limit in sorted(LIMITS.values())}
    yield _table(("settings", "limit"), ((", ".join(map(_code, names[limit])), f"{limit:,}") for limit in names))


def _algorithms():
    yield "# Settings and presets of each algorithm"
    yield (
        "These come on top of [the settings of every algorithm](settings.md). A [preset](../topics/commands.md#presets)"
        " replaces defaults, and what you give replaces both. In a schedule, `f` is the share of the budget left."
    )
    common = field_names(RunConfig)
    for name, config in _CONFIGS.items():
        yield f"## {name}"
        own = [each for each in field_names(config) if each not in common]
        changed = [each for each in common if default_of(config, each) != default_of(RunConfig, each)]
        yield _settings_table(config, own + changed)
        tasks = {f"task` on `{task}": settings for task, settings in config.task_presets.items()}
        presets = all_presets(config) | tasks
        yield _table(("preset", "what it sets"), ((_code(each), _values(presets[each])) for each in presets))
        kinds = {"one action to choose": config.single_action_preset, "a game": config.game_preset}
        for kind, added in (kinds | {"a small image": config.small_image_preset}).items():
            if added:
                yield f"For {kind}, `general` also sets {_values(added)}."
        for network, options in config.network_defaults.items():
            yield f"Here `{network}` has the defaults {_values(options)}."
        if config.search_space:
            yield f"`baselines.tune` searches {_values(config.search_space)}."


def _columns():
    def table(columns):
        rows = ((", ".join(map(_code, names.split(", "))), _prose(text)) for names, text in columns.items())
        return _table(("columns", "meaning"), rows)

    yield "# Columns of the log"
    yield (
        "These are the columns of `progress.csv`, and the names in every other format. A `*` stands for any text. Each "
        "name in `info_keywords` adds its mean over the last 100 episodes, and `eval_<name>` in an evaluation."
    )
    yield "## Every algorithm"
    yield table(COMMON_COLUMNS)
    for name, config in _CONFIGS.items():
        if config.column_help:
            yield f"## {name}"
            yield table(config.column_help)


def _commands():
    yield "# Flags of the commands"
    yield "This is what each command prints for `--help`."
    for name in _COMMANDS:
        module, printed = importlib.import_module(f"baselines.{name}"), io.StringIO()
        with mock.patch.dict("sys.modules", __main__=module), contextlib.redirect_stdout(printed):
            module.main(["--help"])
        yield f"## {name}"
        yield f"```text\n{printed.getvalue().strip()}\n```"


def _call(thing):
    """The arguments, without their types, and with only such defaults as can be written down."""
    function = thing.__init__ if inspect.isclass(thing) and not issubclass(thing, tuple) else thing
    if not getattr(function, "__module__", "").startswith("baselines") or not callable(function):
        return ""
    if inspect.isclass(thing) and issubclass(thing, RunConfig):
        return "(**settings)"

    def plain(each):
        is_plain = each.default is each.empty or isinstance(each.default, int | float | str | tuple | Formula | None)
        return each.replace(annotation=each.empty, default=each.default if is_plain else ...)

    parameters = [plain(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "…")


def api_names():
    """By module, the names in api_names.txt."""
    entries = re.split(r"\n(?=\S)", Path(__file__).with_name("api_names.txt").read_text())[1:]
    return {module: names for module, *names in map(str.split, entries)}


def _entry(module, name):
    owner, _, member = name.partition(".")
    thing = getattr(module, owner)
    thing = getattr(thing, member, None) if member else thing  # an instance may set the member on itself
    thing = property(thing.func) if isinstance(thing, functools.cached_property) else thing
    is_ours = getattr(getattr(thing, "fget", thing), "__module__", "").startswith("baselines")
    if is_ours and (inspect.isclass(thing) or inspect.isfunction(thing) or isinstance(thing, property)):
        return f"- {_code(name + _call(thing))}{':' * bool(_summary(thing))} {_summary(thing)}".rstrip()
    return f"- {_code(name)}"


def _api():
    yield "# Python API"
    yield (
        "Later releases [keep these names](../topics/python.md#what-stays-stable). Each thing is listed once, "
        "and the members that all models share are under [`baselines.ppo2`](#baselinesppo2)."
    )
    for path, names in api_names().items():
        module = importlib.import_module(path)
        yield f"## {path}"
        yield _summary(module)
        yield "\n".join(_entry(module, name) for name in names)


def pages():
    """The text of each page, by its path."""
    notice = "<!-- `make docs` writes this page from the code. -->"
    return {
        FOLDER / f"{page.__name__[1:]}.md": "\n\n".join([*page(), notice]) + "\n"
        for page in (_settings, _algorithms, _columns, _commands, _api)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)

"""What a release offered stays. Run this file to add new names to the record; never take one out."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import baselines

RECORD = Path(__file__).with_name("data") / "public.json"


def public_modules(package=baselines):
    yield package
    for found in pkgutil.iter_modules(package.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            yield from public_modules(module) if found.ispkg else [module]


def offered(module):
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return getattr(module, "__all__", [name for name in own if not name.startswith("_")])


def arguments(thing):
    """Names in order, with those that go only by keyword after a star."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not (inspect.isfunction(function) and function.__module__.startswith("baselines")):
        return ""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    ordered = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    return " ".join([*ordered, "*", *keywords] if keywords else ordered)


def surface():
    names = {}
    for module in public_modules():
        names[module.__name__] = ""
        names |= {f"{module.__name__}:{name}": arguments(getattr(module, name)) for name in offered(module)}
    return names


def test_every_name_and_argument_on_record_is_still_offered():
    now = surface()
    for name, recorded in json.loads(RECORD.read_text()).items():
        ordered, still = recorded.partition("*")[0].split(), now[name].split()
        assert still[: len(ordered)] == ordered and set(recorded.split()) - {"*"} <= set(still), name


def test_nothing_becomes_public_by_accident():
    assert surface().keys() <= json.loads(RECORD.read_text()).keys()


if __name__ == "__main__":
    earlier = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    RECORD.write_text(json.dumps(earlier | surface(), indent=0, sort_keys=True) + "\n")

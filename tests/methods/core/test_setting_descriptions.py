import dataclasses

import pytest

from uqsweep.methods import searchable
from uqsweep.methods.core.registry import method_classes, search_ranges

BUILT_IN = {
    name: cls for name, cls in method_classes().items() if cls.__module__.startswith("uqsweep.")
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_setting_has_a_description(name):
    fields = dataclasses.fields(BUILT_IN[name])
    assert [field.name for field in fields if not field.metadata.get("description")] == []


def test_a_plugin_may_leave_the_description_out():
    @dataclasses.dataclass
    class Terse:
        scale: float = searchable(0.1, log=(0.01, 0.5))

    assert (Terse().scale, search_ranges(Terse)) == (0.1, {"scale": (0.01, 0.5, True)})

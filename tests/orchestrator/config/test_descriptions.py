from pathlib import Path

from support.running import orchestrate

from uqsweep.orchestrator.cli.reference import reference
from uqsweep.orchestrator.config.descriptions import DESCRIPTIONS
from uqsweep.orchestrator.config.settings import Settings


def test_the_page_of_settings_is_up_to_date():
    page = Path(__file__).parents[3] / "docs" / "settings.md"
    assert page.read_text("utf-8") == reference(), "run `make docs`"


def test_help_describes_every_setting_that_the_command_line_takes():
    assert set(DESCRIPTIONS) == set(Settings.model_fields)
    shown = "".join(orchestrate("sweep", "--help").output.split())
    missing = {key for key, text in DESCRIPTIONS.items() if "".join(text.split()) not in shown}
    assert missing == {
        "settings",
        "tuned",
        "arch_defaults",
        "defaults",
    }  # sections of a config file


def test_the_list_of_methods_has_the_studys_first_and_then_the_rest():
    names = [line.split()[0] for line in orchestrate("methods").output.splitlines() if line.strip()]
    assert names[0] == "sgd"
    assert names.index("nb") < names.index("hmc")


def test_a_named_method_is_explained_and_an_unknown_one_refused():
    lines = orchestrate("methods", "sgd").output.splitlines()
    assert "training images" in next(line for line in lines if "epochs=20" in line)
    assert "Did you mean 'swag'" in orchestrate("methods", "swg").output

"""The wandb client, with its automatic capture of code, paths and machine details turned off."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError

TIMEOUT_SECONDS = 15.0  # for opening and finishing a run, which otherwise block in an outage
_LONGEST_NAME = 128  # W&B refuses a run with a longer one
_PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,  # system statistics would also query a cloud metadata address
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "sagemaker_disable": True,
    "config_paths": (),
    "host": "uqsweep",
    "program": "orchestrate",
    "program_abspath": "orchestrate",
    "program_relpath": "orchestrate",
    "silent": True,
    "symlink": False,
}


def is_disabled() -> bool:
    """Whether the user has turned W&B off, with WANDB_MODE=disabled."""
    return os.environ.get("WANDB_MODE") == "disabled"


def login_environment(with_key: bool) -> dict[str, str]:
    """The variables that give a cluster's head this user's login and project."""
    if is_disabled():
        return {"WANDB_MODE": "disabled"}
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb

    try:
        settings = wandb.setup(wandb.Settings(**_PRIVATE)).settings
        if not (with_key and _is_online(wandb)):
            return {} if settings.mode == "online" else {"WANDB_MODE": "offline"}
        names = ("api_key", "base_url", "project", "entity")
        return {f"WANDB_{name.upper()}": v for name in names if (v := getattr(settings, name))}
    except (wandb.errors.UsageError, ValueError) as error:
        raise InputError(f"W&B refuses its settings. {error}. Mend the WANDB_ variables.") from None
    finally:
        _shut_down(wandb)


def _is_online(wandb: Any) -> bool:
    if wandb.run is not None:  # the calling program's own run, beside which `login` always fails
        return wandb.run.settings.mode == "online"
    return wandb.setup().settings.mode == "online" and wandb.login(prompt=False, verify=False)


def _shut_down(wandb: Any) -> None:
    if wandb.run is not None:  # the calling program has a run of its own, which this would end
        return
    # After an outage the service can wait for ever on a run that never opened.
    (timer := threading.Timer(TIMEOUT_SECONDS, _kill_service)).start()
    try:
        with suppress(SystemExit):  # wandb exits with a killed service's status
            wandb.teardown()
    finally:
        timer.cancel()


def _kill_service() -> None:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name().startswith("wandb-core"):
                child.kill()


class Client:
    """Opens a sweep's W&B runs: online if the user is logged in, and else in the run folder."""

    def __init__(self, run_folder: Path, group: str) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb

        self._wandb, self._folder, self._group = wandb, run_folder.resolve(), group
        settings = wandb.setup(wandb.Settings(**_PRIVATE)).settings
        self._project = settings.project or "uqsweep"
        self.online = _is_online(wandb)

    def open(self, run_id: str, name: str, job_type: str, config: dict[str, Any]) -> Any:
        """Start the W&B run with this id. Online, an earlier run with the id is resumed."""
        if not self.online:
            # An offline run cannot be resumed, so it is written again, whole.
            for earlier in (self._folder / "wandb").glob(f"offline-run-*-{run_id}"):
                shutil.rmtree(earlier)
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 47]}..{digest(name)[:6]}..{name[-37:]}"
        try:
            return self._init(run_id, name, job_type, config)
        except Exception:
            # The client would keep the run's files open, and refuse its id as "in use" for ever.
            self._wandb.setup().assert_service().inform_finish(run_id)
            raise

    def finish(self, run: Any, failed: bool) -> None:
        """Finish a run. Raises unless W&B took all its rows and metrics."""
        run.finish(exit_code=int(failed))
        # When W&B refuses rows outright, the client says so in its log and nowhere else.
        if b"filestream: fatal error" in Path(run.settings.log_internal).read_bytes():
            raise ConnectionError(f"W&B refused the metrics of {run.settings.run_name}")

    def is_reachable(self) -> bool:
        """Whether W&B answers and accepts the login. Always true offline."""
        try:
            return not self.online or bool(self._wandb.Api(timeout=int(TIMEOUT_SECONDS)))
        except Exception:  # the client raises many types in an outage
            return False

    def _init(self, run_id: str, name: str, job_type: str, config: dict[str, Any]) -> Any:
        return self._wandb.init(
            id=run_id,
            name=name,
            project=self._project,
            group=self._group,
            job_type=job_type,
            config=config,
            dir=self._folder,
            mode="online" if self.online else "offline",
            resume="allow" if self.online else None,
            reinit="create_new",
            settings=self._wandb.Settings(
                **_PRIVATE,
                allow_val_change=True,
                init_timeout=TIMEOUT_SECONDS,
                finish_timeout=TIMEOUT_SECONDS,
                finish_timeout_raises=True,
            ),
        )

    def html(self, markup: str) -> Any:
        """HTML as a value that a run can log."""
        return self._wandb.Html(markup, data_is_not_path=True)

    def chart(self, file: Path) -> Any:
        """An image file as a value that a run can log, without its path."""
        from PIL import Image

        return self._wandb.Image(Image.open(file))

    def close(self) -> None:
        """Shut the client down and delete its debug logs."""
        _shut_down(self._wandb)
        # The client's debug logs are never uploaded, but they list local paths.
        for logs in (self._folder / "wandb").glob("*run-*/logs"):
            shutil.rmtree(logs, ignore_errors=True)

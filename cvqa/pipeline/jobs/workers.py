"""Running jobs: here, one after another, or on Ray, one to a GPU or worker."""

import os
import platform
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

from cvqa.core.errors import CvqaError
from cvqa.core.progress import progress_bar, track
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.project.sections import read_section
from cvqa.storage.files import remove, write_text
from cvqa.storage.fingerprint import code_key
from cvqa.storage.store import store_path

Result = TypeVar("Result")

_RETRIES = 3


class Workers:
    """Ray is started only if there is a job for it."""

    def __init__(self) -> None:
        self._params, self._cleanup = read_section("compute", ComputeParams), ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @property
    def count(self) -> int:
        """How many jobs can run at one time."""
        if not self._params.ray:
            return 1
        held, needed = self._ray.cluster_resources(), self._needs
        shares = (held.get(name, 0) // needed[key] for name, key in _RESOURCES if needed[key])
        return max(int(min(shares)), 1)

    def run(
        self, method: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], label: str, unit: str
    ) -> list[Result]:
        """Call a method of a `Work` with each job's arguments."""
        if not (self._params.ray and jobs):
            return [method(*job) for job in track(jobs, label, unit)]
        ray, work = self._ray, method.__self__  # type: ignore[attr-defined]
        module = sys.modules[type(work).__module__]
        named = module.__name__, type(work).__name__, code_key(module.__file__), work.revision
        # By default a GPU's worker ends with each job, and would load the backbone every time.
        remote = ray.remote(max_calls=0, max_retries=_RETRIES, **self._needs)(_run_job)
        calls = [remote.remote(self._setting, named, method.__name__, job) for job in jobs]
        results, waiting = {}, calls
        with progress_bar(label, len(jobs), unit) as bar:
            while waiting:
                [call], waiting = ray.wait(waiting)
                try:
                    results[call] = ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayError as error:
                    raise CvqaError(f"Ray gave up on a job of {label}: {error}") from error
                bar.update()
        return [results[call] for call in calls]

    @cached_property
    def _ray(self) -> Any:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        address = self._params.ray
        if address == "local":  # This keeps a local Ray on loopback.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        try:
            ray = import_module("ray")
        except ImportError:
            raise CvqaError(
                'compute.ray needs Ray. In your clone of cvqa, run: pip install ".[ray]"'
            ) from None
        try:
            with ExitStack() as starting:
                if address == "local":
                    self._hide_from_cloud_probe(starting)
                own = {"include_dashboard": False} if address == "local" else {}
                ray.init(address, log_to_driver=False, logging_level="ERROR", **own)
        except (OSError, ValueError, RuntimeError) as error:
            raise CvqaError(f"Ray could not be reached at {address}: {error}") from error
        self._cleanup.callback(ray.shutdown)
        return ray

    def _hide_from_cloud_probe(self, starting: ExitStack) -> None:
        """Even with statistics off, Ray asks cloud metadata services unless it finds this file."""
        home = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cvqa-"))
        write_text(Path(home, "ray_bootstrap_config.yaml"), "{}\n")
        starting.callback(os.environ.__setitem__, "HOME", str(Path.home()))
        os.environ["HOME"] = home

    @cached_property
    def _needs(self) -> dict[str, int]:
        """A GPU for each job if the cluster has any. Ray then shows the job no other."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        gpus = int(self._params.device != "cpu" and any(node.get("GPU") for node in nodes))
        cpus = self._params.cpus_per_job
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            raise CvqaError(f"no node of Ray has the {cpus} CPUs of compute.cpus_per_job.")
        return {"num_cpus": cpus, "num_gpus": gpus}

    @cached_property
    def _setting(self) -> tuple[str, str, dict[str, str]]:
        """The project, a file that proves the store to be shared, and the workers' environment."""
        write_text(proof := store_path("runs", uuid.uuid4().hex).resolve(), "")
        self._cleanup.callback(remove, proof)
        environment = {"CVQA_CACHE": str(store_path().resolve())}
        if self._params.ray == "local":
            environment["HOME"] = str(Path.home())
        if "HF_HUB_OFFLINE" in os.environ:
            environment["HF_HUB_OFFLINE"] = os.environ["HF_HUB_OFFLINE"]
        return str(Path.cwd()), str(proof), environment


_RESOURCES = (("CPU", "num_cpus"), ("GPU", "num_gpus"))


def _run_job(
    setting: tuple[str, str, dict[str, str]],
    named: tuple[str, ...],
    method: str,
    job: tuple[Any, ...],
) -> Any:
    project, proof, environment = setting
    if unseen := [path for path in (project, proof) if not Path(path).exists()]:
        raise CvqaError(
            f"the Ray node {platform.node()} cannot see {unseen[0]}. Every node must have the "
            "project, its images and the store at the same paths."
        )
    os.environ.update(environment)
    os.chdir(project)
    return getattr(_work(*named), method)(*job)


@lru_cache(maxsize=1)
def _work(module_name: str, name: str, code: str, revision: str) -> Any:
    """Kept between jobs, with the backbone that it has loaded."""
    module = import_module(module_name)
    if code_key(module.__file__) != code:
        raise CvqaError(f"the Ray node {platform.node()} has another cvqa, or other libraries.")
    return getattr(module, name)(revision)

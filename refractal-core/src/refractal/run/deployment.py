"""What a backend is given whose workers run on other machines."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import ClassVar

import attrs

from refractal.errors import RefractalError, did_you_mean
from refractal.hashing import digest_text
from refractal.plan.model import Plan, Server, Worker
from refractal.serving.address import key_variable

log = logging.getLogger(__name__)

# Wherever a worker lands, the GPU that it is given is the only one that it sees.
_ONLY_GPU = "cuda:0"
# A server may wait for a node, and then load a large model.
_SERVER_START_SEC = 900


@attrs.frozen(kw_only=True)
class Deployment:
    """Workers to run, at most `jobs` at once, and the `servers` that must be started for them.

    The plan and its catalog are at `location`. Running a worker twice does no harm.
    """

    plan: Plan
    location: str
    workers: tuple[Worker, ...]
    servers: tuple[Server, ...]
    # The checkpoints that `--server` names.
    served_elsewhere: tuple[str, ...]
    jobs: int | None
    stop: threading.Event
    _images: Mapping[str, str]
    # What `refractal run` is passed on, by option; None is a flag's value.
    _options: Sequence[tuple[str, str | None]]

    def __attrs_post_init__(self) -> None:
        known = {each.scene.engine for each in self.plan.experiment.scenes.values()}
        known |= {server.checkpoint for server in self.servers}
        for name in self._images.keys() - known - {""}:
            hint = did_you_mean(name, known)
            raise RefractalError(f"--image: {name} is no engine or served checkpoint here{hint}")

    @property
    def name(self) -> str:
        """A DNS label for this plan at this location."""
        return f"refractal-{self.plan.plan_id[:12]}-{digest_text(self.location)[:4]}"

    def worker_arguments(self, worker: str, urls: Mapping[str, str]) -> list[str]:
        """For `refractal`. `worker` is an id or number, and `urls` has each of `servers`."""
        options = [("worker", worker), *self._options]
        options += (("server", f"{name}={url}") for name, url in urls.items())
        if urls and "server-patience" not in dict(options):
            options.append(("server-patience", str(_SERVER_START_SEC)))
        if any(each.device for each in self.workers):
            options.append(("device", _ONLY_GPU))
        flags = (f"--{name}" if value is None else f"--{name}={value}" for name, value in options)
        return ["run", self.location, *flags]

    def server_arguments(self, server: Server, host: str, port: int) -> list[str]:
        """For `refractal`. A worker sends its whole batch of images in one message."""
        options = [f"--host={host}", f"--port={port}", "--max-message-mb=4096"]
        return ["serve", *options, "--", self.location, server.checkpoint]

    def token_variable(self, server: Server) -> str:
        """The environment variable in which that server and all workers need one secret."""
        return key_variable(server.checkpoint)

    def report_failure(self, worker: str, exit_code: int, said: str) -> None:
        """For a worker that has had its retries. A refusal ends the run, as it does locally."""
        said = "\n".join(said.strip().splitlines()[-5:])
        if exit_code == 2 and "error: " in said:
            raise RefractalError(f"{worker}: {said.partition('error: ')[2]}")
        log.warning("%s exited with code %s: %s", worker, exit_code, said)

    def image(self, of: Worker | Server) -> str:
        """A server has the first worker's, unless it is given its own."""
        if isinstance(of, Server):
            return self._images.get(of.checkpoint) or self.image(self.plan.workers[0])
        engines = {self.plan.experiment.scenes[each.scene].scene.engine for each in of.assignments}
        images = {self._image_for(engine) for engine in engines}
        if len(images) > 1:
            names = " and ".join(sorted(engines))
            raise RefractalError(f"{of.id} plays {names}; name one image with both, with --image")
        return images.pop()

    def _image_for(self, engine: str) -> str:
        # `localhost`, so that no public registry is asked for the name.
        built = f"localhost/refractal-{engine}:{metadata.version('refractal-core')}"
        return self._images.get(engine) or self._images.get("") or built


class RemoteBackend(ABC):
    """Made with the values of `--backend-option` as keywords, where `-` has become `_`."""

    # Where `refractal render` writes by default; None if there is nothing to render.
    file_name: ClassVar[str | None] = None

    def check(self, deployment: Deployment) -> None:  # noqa: B027
        """Refuse what cannot work, before anything is stored."""

    def render(self, deployment: Deployment) -> str:
        """The text of a file that runs the deployment. It holds no secret."""
        raise NotImplementedError

    @abstractmethod
    def run(self, deployment: Deployment) -> None:
        """Return once the workers have ended, or `stop` is set. It is called for each round."""

    def close(self) -> None:  # noqa: B027
        """Called once at the end, however the run ended."""

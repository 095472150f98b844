"""What a hardware profile can hold, once the policy servers have their memory."""

from collections.abc import Iterator, Sequence

import attrs

from refractal.catalog.schema import Checkpoint, HardwareProfile
from refractal.errors import RefractalError
from refractal.plan.model import Server
from refractal.plan.shares import Need, SceneWork

_MAX_TRIES = 10_000


@attrs.frozen
class Machine:
    profile: HardwareProfile
    servers: tuple[Server, ...]

    @property
    def free_vram(self) -> dict[str, int]:
        return {
            device.id: device.vram_mb
            - sum(s.vram_mb for s in self.servers if s.device == device.id)
            for device in self.profile.devices
        }

    def devices_for(self, needs: Sequence[Need]) -> list[str | None] | None:
        """A device for each of these that wants one, or None if they cannot all run at once."""
        profile = self.profile
        if (
            len(needs) > (profile.max_workers or len(needs))
            or sum(need.cores for need in needs) > profile.cpu_cores
            or sum(need.memory_mb for need in needs) > profile.memory_mb
        ):
            return None
        # Spreading keeps every GPU busy; tight packing is for when that does not fit.
        return self._seat(needs, spread=True) or self._seat(needs, spread=False)

    def _seat(self, needs: Sequence[Need], spread: bool) -> list[str | None] | None:
        free = self.free_vram
        devices: list[str | None] = [None] * len(needs)
        for index in sorted(range(len(needs)), key=lambda i: -needs[i].vram_mb):
            if wanted := needs[index].vram_mb:
                roomy = [device for device in free if free[device] >= wanted]
                if not roomy:
                    return None
                devices[index] = device = (max if spread else min)(roomy, key=free.__getitem__)
                free[device] -= wanted
        return devices

    def shortfalls(self, work: SceneWork) -> Iterator[str]:
        """The arithmetic of why one worker of a scene does not fit, if it does not."""
        profile, shape, need = self.profile, work.shape, work.need
        arms = f" x {work.checkpoints} concurrent checkpoints" if work.concurrent else ""
        copies = f" x {work.copies} processes" if work.copies > 1 else ""
        if need.cores > profile.cpu_cores:
            sums = f" ({shape.cpu_cores}{arms})" if arms else ""
            yield f"needs {need.cores} cores{sums}, but {profile.id} has {profile.cpu_cores}"
        if need.memory_mb > profile.memory_mb:
            sums, has = f" ({shape.memory_mb}{copies})" if copies else "", profile.memory_mb
            yield f"needs {need.memory_mb} MB of RAM{sums}, but {profile.id} has {has} MB"
        free = self.free_vram
        if need.vram_mb > max(free.values(), default=0):
            left = ", ".join(
                f"{free[d.id]} MB on {d.id} ({d.vram_mb} less {d.vram_mb - free[d.id]} for servers)"
                for d in profile.devices
            )
            yield (
                f"needs {need.vram_mb} MB of VRAM ({shape.vram_base_mb}{copies} +"
                f" {shape.vram_per_env_mb} x {shape.envs_per_process} envs{arms}),"
                f" but {profile.id} has {left or 'no devices'}"
            )


def reserve_servers(
    profile: HardwareProfile, checkpoints: Sequence[Checkpoint], spare: int
) -> Machine:
    """Place the servers, if possible so that one device keeps `spare` MB for the largest worker."""
    wanted = sorted((c for c in checkpoints if c.vram_mb), key=lambda c: -c.vram_mb)
    free = {device.id: device.vram_mb for device in profile.devices}
    sizes = [checkpoint.vram_mb for checkpoint in wanted]
    with_spare = sorted([*sizes, spare], reverse=True)
    if spare and (devices := _pack(with_spare, dict(free), iter(range(_MAX_TRIES)))) is not None:
        del devices[with_spare.index(spare)]
    else:
        devices = _pack(sizes, dict(free), iter(range(_MAX_TRIES)))
    if devices is None:
        asked = " + ".join(f"{c.vram_mb} ({c.id})" for c in wanted)
        has = ", ".join(f"{size} MB on {name}" for name, size in free.items()) or "no devices"
        raise RefractalError(
            f"the policy servers reserve {asked} = {sum(sizes)} MB of VRAM, but {profile.id} has"
            f" {has}; vram_mb is 8192 unless given, and a policy that needs no GPU takes vram_mb: 0"
        )
    return Machine(
        profile,
        tuple(
            Server(checkpoint=checkpoint.id, device=device, vram_mb=checkpoint.vram_mb)
            for checkpoint, device in zip(wanted, devices, strict=True)
        ),
    )


def _pack(sizes: Sequence[int], free: dict[str, int], tries: Iterator[int]) -> list[str] | None:
    """A device for each size, the emptiest first, backing up where that leads nowhere."""
    if not sizes:
        return []
    alike = {room: device for device, room in reversed(free.items()) if room >= sizes[0]}
    for room, _ in zip(sorted(alike, reverse=True), tries, strict=False):
        rest = _pack(sizes[1:], free | {alike[room]: room - sizes[0]}, tries)
        if rest is not None:
            return [alike[room], *rest]
    return None

"""Dividing the scenes' work among workers that never, at any moment, exceed the machine."""

import functools
import operator
from collections.abc import Iterator, Sequence

import attrs

from refractal.catalog.schema import Checkpoint, HardwareProfile
from refractal.errors import RefractalError
from refractal.plan.model import Assignment, Server, Worker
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


@attrs.frozen
class Layout:
    workers: tuple[Worker, ...]
    work_sec: float
    wall_clock_sec: float


# A slot is a reserved part of the machine, and the scenes that use it one after another.
Slot = list[SceneWork]
Job = list[tuple[SceneWork, list[Assignment]]]


def place(scenes: Sequence[SceneWork], machine: Machine, pack_below_startup_sec: float) -> Layout:
    """Every scene must fit the machine alone."""
    slots = _seat(scenes, machine)
    _add_workers(slots, machine)
    shares = {work: work.split(sum(work in slot for slot in slots)) for work in scenes}
    copies = _copies(
        slots, machine, {work for work in scenes if any(len(s) > 1 for s in shares[work])}
    )
    devices = machine.devices_for([*map(_times, map(_need, slots), copies)]) or []
    extra = (machine.profile.max_workers or len(scenes) + len(slots)) - len(slots)
    workers: list[Worker] = []
    first_core, work_sec, wall_clock_sec = 0, 0.0, 0.0
    for slot, device, count in zip(slots, devices, copies, strict=True):
        jobs: list[Job] = []
        for work in slot:
            # One process holds one engine, unless max_workers leaves no choice.
            apart = jobs and (
                work.shape.startup_sec <= pack_below_startup_sec
                or work.engine != jobs[-1][0][0].engine
            )
            if not jobs or (apart and extra > 0):
                extra -= bool(jobs)
                jobs.append([])
            share = shares[work].pop(0)
            jobs[-1].append((work, share))
            work_sec += work.shape.startup_sec + work.stepping_seconds(share)
        for index, job in enumerate(jobs):
            after = workers[-1].id if index else None
            workers.append(_worker(f"worker-{len(workers)}", job, first_core, device, after, count))
        wall_clock_sec = max(wall_clock_sec, sum(w.seconds for w in workers[-len(jobs) :]))
        first_core += _need(slot).cores
    return Layout(tuple(workers), round(work_sec, 3), round(wall_clock_sec, 3))


def _need(slot: Slot) -> Need:
    return functools.reduce(operator.or_, (work.need for work in slot))


def _times(need: Need, copies: int) -> Need:
    """Processes that take turns share their cores."""
    return Need(need.cores, need.memory_mb * copies, need.vram_mb * copies)


def _copies(slots: Sequence[Slot], machine: Machine, several_tasks: set[SceneWork]) -> list[int]:
    """For `serial` to finish a task before the next, every checkpoint's process stays alive.

    Where that does not fit, each checkpoint plays all its tasks before the next one starts.
    """
    copies = [1] * len(slots)
    for index, slot in enumerate(slots):
        if not slot[0].concurrent and (len(slot) > 1 or slot[0] in several_tasks):
            copies[index] = slot[0].processes
            if machine.devices_for([*map(_times, map(_need, slots), copies)]) is None:
                copies[index] = 1
    return copies


def _load(slot: Slot) -> float:
    return sum(work.total_seconds for work in slot)


def _fits(slots: Sequence[Slot], machine: Machine) -> bool:
    return machine.devices_for([_need(slot) for slot in slots]) is not None


def _seat(scenes: Sequence[SceneWork], machine: Machine) -> list[Slot]:
    """A slot for each scene, the longest first. A starved scene queues in the lightest slot."""
    slots: list[Slot] = []
    for work in sorted(scenes, key=lambda work: -work.total_seconds):
        if _fits([*slots, [work]], machine):
            slots.append([work])
            continue
        while not any(
            _try_to_queue(slots, slot, work, machine) for slot in sorted(slots, key=_load)
        ):
            # It needs more than any slot can grow by. A single slot can always hold it.
            lightest, second, *rest = sorted(slots, key=_load)
            slots = [*rest, second + lightest]
    return slots


def _try_to_queue(slots: list[Slot], slot: Slot, work: SceneWork, machine: Machine) -> bool:
    slot.append(work)
    if not (fits := _fits(slots, machine)):
        slot.pop()
    return fits


def _add_workers(slots: list[Slot], machine: Machine) -> None:
    """Give what is left of the machine to the scenes whose workers have the most to do."""
    counts = {work: 1 for slot in slots for work in slot}
    needs = [_need(slot) for slot in slots]
    while growing := [work for work, count in counts.items() if count < work.units]:
        work = max(growing, key=lambda work: work.total_seconds / counts[work])
        if machine.devices_for([*needs, work.need]) is None:
            del counts[work]
        else:
            slots.append([work])
            needs.append(work.need)
            counts[work] += 1


def _worker(
    name: str, job: Job, first_core: int, device: str | None, after: str | None, copies: int
) -> Worker:
    copies = copies if sum(len(share) for _, share in job) > 1 else 1
    need = _times(_need([work for work, _ in job]), copies)
    return Worker(
        id=name,
        cpuset=tuple(range(first_core, first_core + need.cores)),
        memory_mb=need.memory_mb,
        device=device if need.vram_mb else None,
        vram_mb=need.vram_mb,
        after=after,
        copies=max(copies, job[0][0].copies),
        episode_count=sum(
            (each.stop - each.start) * work.seeds * work.checkpoints
            for work, share in job
            for each in share
        ),
        seconds=round(sum(work.seconds(share) for work, share in job), 3),
        assignments=tuple(each for _, share in job for each in share),
    )

"""What a pipeline's controller does at each step: takes it from the ledger or the cache, or runs it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from stoker.agent.layout import RunFolder
from stoker.backends import backend_named
from stoker.backends.local import ForkingBackend
from stoker.diagnosis.amounts import show_duration
from stoker.diagnosis.answer import Finding
from stoker.diagnosis.inert import inert
from stoker.errors import CheckFailed, StokerError
from stoker.launch.controller import is_cancelled, leave_verdict
from stoker.launch.parent import child_folder
from stoker.pipelines import graph, steps
from stoker.pipelines.artifacts import Outputs, Places
from stoker.pipelines.cache import Cache, key_of
from stoker.pipelines.control import cause_of_step
from stoker.pipelines.importer import given_artifacts, imported
from stoker.pipelines.ledger import Ledger, Result
from stoker.pipelines.running import Cancelled, Runner
from stoker.pipelines.template import Template
from stoker.pipelines.walk import Call, Outcome, Walk
from stoker.spec.section import field_name
from stoker.spec.values import Invalid


class Controller:
    def __init__(self, folder: RunFolder, template: Template, local: ForkingBackend) -> None:
        self._folder = folder
        self._template = template
        self._printing = threading.Lock()
        self._places = Places(template.settings, backend_named(template.settings.backend, template.site))
        self._runner = Runner(folder, template, self._places, local, self._relay)
        self._cache = Cache(folder.path.name, template, self._places)
        self._ledger = Ledger(folder)
        self._room = threading.Semaphore(template.parallel)
        signal.signal(signal.SIGTERM, self._on_signal)

    def run(self) -> None:
        self._ledger.begin()
        template, root = self._template, graph.root_of(self._template.definition)
        artifacts = given_artifacts(root, template.settings.inputs, self._places.stamp)
        try:
            outcome = Walk(self, template.context).pipeline(
                root, Outputs(parameters=template.params, artifacts=artifacts), template.cache
            )
        except Cancelled:
            return
        self._ledger.finish(Result(state=outcome.state, outputs=outcome.outputs))
        self._places.close()
        failed = [
            cause_of_step(each, each.result.cause)
            for each in self._ledger.entries.values()
            if each.result and each.result.state in ("failed", "cancelled")
        ]
        is_well = outcome.state == "succeeded"
        leave_verdict(self._folder, "succeeded" if is_well else "failed", None if is_well else next(iter(failed), None))

    def _on_signal(self, number: int, _: object) -> None:
        if not is_cancelled(self._folder):
            os._exit(128 + number)
        self._runner.cancelled.set()

    def side_by_side(self, work: Sequence[Callable[[], Outcome]], limit: int | None) -> list[Callable[[], Outcome]]:
        pool = ThreadPoolExecutor(min(limit or self._template.parallel, self._template.parallel))
        results: list[Callable[[], Outcome]] = [pool.submit(each).result for each in work]
        pool.shutdown(wait=False)
        return results

    def chosen(self, items: list[Any]) -> list[Any]:
        return items

    def skip(self, name: str, after: Sequence[str], reason: str) -> None:
        self._ledger.settle(name, after, "", Result(state="skipped", reason=reason))

    def refuse(self, name: str, task: graph.Task, after: Sequence[str], message: str) -> Outcome:
        result = Result(state="failed", cause=Finding("spec.invalid", message, "Mend the pipeline, or its parameters."))
        return self._conclude(name, after, "", result)

    def perform(self, call: Call) -> Outcome:
        if self._runner.cancelled.is_set():
            raise Cancelled
        key, before = key_of(call), self._ledger.entries.get(call.name)
        if before and before.key == key and before.result and before.result.state == "succeeded":
            return Outcome(state="succeeded", outputs=before.result.outputs, last=(call.name,))
        try:
            has_begun = bool(before and before.key == key and before.number)
            result = self._import(call) if "importer" in call.component.executor else self._run(call, key, has_begun)
        except (StokerError, Invalid, ValueError, OSError) as error:
            result = Result(state="failed", cause=_as_cause(error))
        return self._conclude(call.name, call.after, key, result)

    def _import(self, call: Call) -> Result:
        artifact = imported(call, self._places)
        if place := artifact.holder:
            makers = [
                each for each in self._ledger.all_results() if each.output and f"{place}/".startswith(f"{each.output}/")
            ]
            artifact = attrs.evolve(artifact, stamp=self._places.stamp(place), run=makers[-1].run if makers else None)
            if artifact.stamp is None:
                self._say(f"{call.name}: there is nothing at {place}")
        return Result(state="succeeded", outputs=Outputs(artifacts={"artifact": [artifact]}))

    def _run(self, call: Call, key: str, has_begun: bool) -> Result:
        work = steps.work_for(call, self._template.settings, self._places)
        if work.image and not self._template.on_host:
            raise ValueError(f"its command was written for the image {work.image}, and so needs --on-host")
        entry = self._cache.entry_for(call, work)
        if entry and not has_begun and (found := self._cache.find(entry, call, work)):
            return attrs.evolve(found, is_cached=True, duration=0)
        with self._room:
            if self._runner.cancelled.is_set():
                raise Cancelled
            folder = child_folder(self._folder, self._ledger.plan(call.name, call.after, key))
            self._say(f"{call.name}: running as {folder.path.name}")
            result = self._runner.run(call, work, folder)
        if entry and result.state == "succeeded":
            self._cache.keep(entry, work, result)
        return result

    def _conclude(self, name: str, after: Sequence[str], key: str, result: Result) -> Outcome:
        self._ledger.settle(name, after, key, result)
        if result.state == "succeeded":
            took = f" in {show_duration(result.duration)}" * bool(result.duration)
            self._say(f"{name}: cached from {result.run}" if result.is_cached else f"{name}: succeeded{took}")
            return Outcome(state="succeeded", outputs=result.outputs, last=(name,))
        said = f"{name}: {result.state}" + (f": {result.cause.summary}" if result.cause else "")
        self._say(said)
        attempts = RunFolder(self._folder.path.with_name(result.run)).attempts() if result.run else ()
        return Outcome(state="failed", last=(name,), failures=((said, f"{name} {len(attempts)}"),))

    def _say(self, text: str) -> None:
        self._write(f"{inert(text)}\n".encode(errors="replace"))

    def _relay(self, name: str, lines: bytes) -> None:
        prefix = f"[{inert(name)}] ".encode(errors="replace")
        self._write(prefix + lines.removesuffix(b"\n").replace(b"\n", b"\n" + prefix) + b"\n")

    def _write(self, data: bytes) -> None:
        with self._printing:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _as_cause(error: Exception) -> Finding:
    """Of a step that could not start."""
    if isinstance(error, CheckFailed):
        first = error.report.errors[0]
        return Finding(first.category, first.message, first.fix, rule=first.rule)
    if isinstance(error, Invalid):
        said = "; ".join(f"{field_name(keys)}: {message}" for keys, message in error.mistakes)
        return Finding("spec.invalid", said, "Mend those fields.")
    return Finding("spec.invalid", f"it could not start: {error}", "Mend that, and resume the pipeline.")

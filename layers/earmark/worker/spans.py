"""The span of one invocation of a run. It ends with the invocation, so none stays open across a wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from earmark.history import History
from earmark.runs import transitions
from earmark.runs.heads import RunState
from earmark.runtime import Runtime


@contextmanager
def of_invocation(rt: Runtime, history: History) -> Iterator[None]:
    """A run that began outside any trace has its first invocation's span as the later ones' parent."""
    head, tracer = history.head, rt.catalog.tracer
    ids = {"tenant_id": head.tenant, "instance_id": head.id, "workflow": head.workflow}
    with tracer.continuing(head.trace), tracer.span(f"run {head.workflow}", "consumer", **ids) as span:
        if head.trace is None and head.running and (first := tracer.current()):
            transitions.note_trace(head, first, history.log.fence)
        yield
        span.describe(state=head.state.value)
        if head.state in (RunState.FAULTED, RunState.INTERRUPTED):
            span.fail(head.state.value)

"""Starting a run, whoever asks: a dispatch, an event, a schedule or a parent."""

from earmark.declarations.catalog import WorkflowSpec
from earmark.runs import transitions
from earmark.runtime import Runtime
from earmark.starts.started import Started
from earmark.values.codec.encoded import Encoded


def start(rt: Runtime, tenant: str, request: transitions.Start) -> Started:
    """Raises Invalid if the workflow has a key, and this input gives none."""
    workflow = rt.catalog.workflows.get(request.workflow)
    if workflow and workflow.keyed:
        from earmark.starts import keyed  # Here, so that an app without keys does not load it.

        return keyed.start(rt, tenant, workflow, workflow.keyed, request)
    head, created = transitions.start(rt, tenant, request)
    return Started("started", head) if created else Started.earlier(head)


def check_key(workflow: WorkflowSpec, input: Encoded) -> None:
    """Raise the Invalid that a start with this input would, for a caller whose starts come later."""
    if workflow.keyed:
        from earmark.starts import keyed

        keyed.key_for(workflow, workflow.keyed, input)

"""What a run's own code relies on: G1, G3, G4 and G9."""

from simulation.rules.mutation import Mutation

MUTATIONS = (
    Mutation(
        "G4a",
        "After a kill, the unrecorded steps run together again",
        "overlapping",
        "replay/attempts/pool.py",
        {"if self.under_way and (step.suspect or next(iter(self.under_way)).suspect):": "if False:"},
    ),
    Mutation(
        "G4b",
        "A step that runs at most once is not counted first",
        "overlapping",
        "replay/steps/step.py",
        {"        if self.suspect or spec.at_most_once:": "        if self.suspect:"},
    ),
    Mutation(
        "G4c",
        "A timeout does not cut an attempt off",
        "overlapping",
        "replay/attempts/pool.py",
        {"if attempt.timeout_ms is not None:": "if False:"},
    ),
    Mutation(
        "G4d",
        "An invocation returns while steps are under way",
        "sharing",
        "replay/execution.py",
        {
            "    pool.accepts, root.watch = is_owed, None\n": "    return ending\n",
            "    while pool.under_way:\n": "    while False:\n",
        },
    ),
    Mutation(
        "G4e",
        "Branches find each other's operations",
        "mapping",
        "replay/replay.py",
        {"occurrence, *((branch.path,) if branch.path else ()))": "occurrence)"},
    ),
    Mutation(
        "G4f",
        "Cancelling a branch is not recorded",
        "racing_branches",
        "replay/operations/branch.py",
        {
            "self._record(*((State.COMPLETED, None) if self.closed else (State.CANCELLED, _CANCELLED)))": (
                "stop(replay, self.branch.path)"
            ),
        },
    ),
    Mutation(
        "G1a",
        "A start is lost with the child that took its place",
        "abandoning",
        "starts/keyed.py",
        {"    head.owed = owed_starts.store(head, owed) if owed else None": "    head.owed = None"},
    ),
    Mutation(
        "G11h",
        "A restart keeps no link to a child",
        "deleting_a_brood",
        "worker/tidying.py",
        {"children.link(row)": "pass"},
    ),
    Mutation(
        "G9a",
        "A value's marks are not stored",
        "carrying",
        "storage/payloads.py",
        {'(zlib.compress(marks) if marks else b"")': 'b""'},
    ),
    Mutation(
        "G9b",
        "A command leaves its value's marks behind",
        "carrying",
        "outbox/commands.py",
        {"Encoded(command.model_dump(), command.marks)": "Encoded(command.model_dump())"},
    ),
    Mutation(
        "G9c",
        "Arguments match only with their defaults in them",
        "carrying",
        "replay/arguments.py",
        {"each.codec.given(each.value)": "[each.codec.encode_valid(each.value).json]"},
    ),
    Mutation(
        "G9d",
        "JSON that fits two members of a union is taken for the first",
        "carrying",
        "values/codec/unions.py",
        {"for other in best[1:]:": "for other in []:"},
    ),
    Mutation(
        "G1-tags",
        "A tag's row that a crash left unwritten stays so",
        "tagging",
        "worker/wakes.py",
        {"    history.tag_keys = tags.index(head, history.tag_keys)\n": ""},
    ),
    Mutation(
        "G1-progress",
        "A report that a dead worker held back is lost",
        "tagging",
        "authoring/base_context.py",
        {"elif replay.after_crash:": "elif False:"},
    ),
    Mutation(
        "G3-source",
        "A source's events are not tied to their message",
        "receiving",
        "events/hooks.py",
        {"elif origin.message_id:": "elif False:"},
    ),
)

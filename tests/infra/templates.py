"""Synthesizes the construct, and finds things in its template."""

import json
import re
from pathlib import Path

from aws_cdk import App, Stack

from earmark.core import resources
from earmark_cdk import Earmark

HERE = Path(__file__).parent
NAMES = {function.name for function in resources.FUNCTIONS}


def new_stack(folder, name="Test"):
    return Stack(App(outdir=str(folder), context={"aws:cdk:bundling-stacks": []}), name)


def add_earmark(stack, id="Earmark", **options):
    return Earmark(stack, id, **{"app": "app:app", "code": HERE, **options})


class Synthesized:
    def __init__(self, stack):
        self.template = stack.node.root.synth().get_stack_by_name(stack.stack_name).template
        self.resources = self.template["Resources"]
        self.functions = {
            resource["Properties"]["Handler"].split(".")[1]: id
            for id, resource in self.resources.items()
            if resource["Type"] == "AWS::Lambda::Function"
        }

    def all(self, kind):
        return [r["Properties"] for r in self.resources.values() if r["Type"] == f"AWS::{kind}"]

    def named(self, part):
        (found,) = [r for id, r in self.resources.items() if re.fullmatch(rf"\w*{part}[0-9A-F]{{8}}", id)]
        return found

    def function(self, name):
        return self.resources[self.functions[name]]["Properties"]

    def variables(self, name):
        return self.function(name)["Environment"]["Variables"]

    def attached(self, kind, name):
        return [found for found in self.all(kind) if f'"{self.functions[name]}"' in json.dumps(found)]

    def statements(self, name):
        role = {"Ref": self.function(name)["Role"]["Fn::GetAtt"][0]}
        policies = [policy for policy in self.all("IAM::Policy") if role in policy["Roles"]]
        return [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]

    def actions(self, name, resource):
        on_it = [s for s in self.statements(name) if resource in json.dumps(s["Resource"])]
        return {a for s in on_it for a in ([s["Action"]] if isinstance(s["Action"], str) else s["Action"])}

    def who_may(self, action, resource):
        return {name for name in NAMES if action in self.actions(name, resource)}

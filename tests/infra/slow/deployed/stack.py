"""The CDK app of the deploy check."""

import os
import platform
import sys

from aws_cdk import App, Stack
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm

from earmark_cdk import Earmark, FunctionOptions

cdk = App()
stack = Stack(cdk, "Check")
payouts = sqs.Queue(stack, "Payouts")
secret = ssm.StringParameter(
    stack, "Secret", parameter_name="/check/secret", string_value=os.environ["WEBHOOK_SECRET"]
)
earmark = Earmark(
    stack,
    "Earmark",
    app="flows:app",
    code=".",
    # The emulator runs functions on this machine, with the Python that runs it.
    runtime=lambda_.Runtime(f"python3.{sys.version_info.minor}", lambda_.RuntimeFamily.PYTHON),
    architecture=lambda_.Architecture.X86_64 if platform.machine() == "x86_64" else None,
    # Each instance of a function is a process there, with its own copy of the layer.
    functions={name: FunctionOptions(max_concurrency=2) for name in ("worker", "delivery")},
    environment={
        "OUTSIDE_URL": os.environ["OUTSIDE_URL"],
        "PAYOUTS_URL": payouts.queue_url,
        "SECRET_NAME": secret.parameter_name,
    },
)
payouts.grant_send_messages(earmark)
earmark.grant_secret(secret)
earmark.add_source("orders", sqs.Queue(stack, "Orders"))
cdk.synth()

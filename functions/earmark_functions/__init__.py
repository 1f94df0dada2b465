"""The Lambda handlers. Each parses its event and calls the library."""

import gc
import logging
import os

# A cold start makes next to no garbage, and spends a tenth of its time looking for some.
# bootstrap.current switches the collector on again, before any handler's work.
if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
    gc.disable()

# With JSON logs, Lambda gives its own level to the root logger, so every library would log its requests,
# URLs and all. Powertools would also prefer that level to POWERTOOLS_LOG_LEVEL.
if os.environ.pop("AWS_LAMBDA_LOG_LEVEL", None):
    logging.getLogger().setLevel(logging.WARNING)

"""Run the cells on standard input in a real kernel, and print what each one showed. For the `jupyter` stack's Python."""

import json
import sys

from jupyter_client import KernelManager

manager = KernelManager(transport="ipc", ip=f"{sys.argv[2]}/kernel")
manager.kernel_spec.argv[0] = sys.argv[1]
manager.start_kernel()
client = manager.blocking_client()
client.start_channels()
try:
    client.wait_for_ready(60)
    shown = []
    for cell in json.load(sys.stdin):
        messages = []
        client.execute_interactive(cell, output_hook=messages.append, timeout=120, allow_stdin=False)
        kinds = ("stream", "error", "display_data", "execute_result")
        shown.append([one["content"] | {"kind": one["msg_type"]} for one in messages if one["msg_type"] in kinds])
finally:
    manager.shutdown_kernel(now=True)
print(json.dumps(shown))

"""A server that answers every request after a fixed delay, and spends almost no CPU on it.

It prints its port, and at the end of its input, how many questions came and in how many seconds.
"""

import asyncio
import json
import re
import sys
import time

LATENCY = float(sys.argv[1])
LISTED = [{"token": letter, "logprob": -1.1, "bytes": [65]} for letter in "ABCDEFGHIJKLMNOPQRST"]
CHOICE = {"message": {"content": "A"}, "logprobs": {"content": [{"top_logprobs": LISTED}]}}
BODY = json.dumps({"model": "m", "choices": [CHOICE | {"finish_reason": "stop"}]}).encode()
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
arrivals = []


async def answer(reader, writer):
    while not reader.at_eof():
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            break
        length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
        if length and b"Question:" in await reader.readexactly(int(length[1])):
            arrivals.append(time.monotonic())
        await asyncio.sleep(LATENCY)
        writer.write(HEAD % len(BODY) + BODY)


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    print(len(arrivals), arrivals[-1] - arrivals[0], flush=True)


asyncio.run(main())

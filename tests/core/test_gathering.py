"""The server's wait for requests."""

import signal
import threading
import time

from refractal.serving.gathering import Gatherer, Request


def test_a_signal_that_outlasts_the_wait_stops_the_server_without_another_request():
    gatherer, signals, nudge = Gatherer(policy=None, max_batch=1), [], Request(sender=None)

    def handle_slowly(number, frame):
        time.sleep(0.2)
        signals.append(number)

    rescue = threading.Timer(10, gatherer.requests.put, [nudge])
    earlier = signal.signal(signal.SIGUSR1, handle_slowly)
    try:
        rescue.start()
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        gatherer.run(lambda: bool(signals))
        assert not rescue.finished.wait(0.1)
    finally:
        rescue.cancel()
        signal.signal(signal.SIGUSR1, earlier)

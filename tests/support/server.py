"""A running `gpuvet serve`, and the scrapes that it gives."""

import http.client
import re

from .processes import wait_for

SAMPLE = re.compile(r'([a-zA-Z_:][a-zA-Z0-9_:]*)(?:\{((?:\w+="[^"\\\n]*(?:\\[\\"n][^"\\\n]*)*",?)*)\})? (\S+)')
LABEL = re.compile(r'(\w+)="([^"\\]*(?:\\.[^"\\]*)*)"')


def has_labels(labels, wanted):
    return all(labels.get(key) == str(text) for key, text in wanted.items())


class Scrape:
    """Strict: any line that is not a well-formed sample or comment, and any repeated series, is an error."""

    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.split("\n")[:-1]:
            if not line.startswith(("# HELP ", "# TYPE ")):
                name, labels, value = SAMPLE.fullmatch(line).groups()
                self.samples.append((name, dict(LABEL.findall(labels or "")), float(value)))
        assert len({(name, str(labels)) for name, labels, _ in self.samples}) == len(self.samples)

    def series(self, name, **wanted):
        return [(labels, value) for found, labels, value in self.samples
                if found == name and has_labels(labels, wanted)]

    def value(self, name, **wanted):
        """The value of the one matching series, or None."""
        found = self.series(name, **wanted)
        assert len(found) <= 1
        return found[0][1] if found else None

    def by(self, label, name):
        return {labels[label]: value for labels, value in self.series(name)}

    def names(self, **wanted):
        return {name for name, labels, _ in self.samples if has_labels(labels, wanted)}

    def findings(self):
        return sorted(labels["id"] for labels, _ in self.series("gpuvet_finding"))


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.port = int(wait_for(self._announced_port)[1])

    def _announced_port(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"serving https?://127\.0\.0\.1:(\d+)/", self.log.read_text())

    def until_logged(self, *texts):
        """A scrape can show a change before its line is in the log."""
        wait_for(lambda: all(text in self.log.read_text() for text in texts))

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def scrape(self):
        status, text = self.get("/metrics")
        assert status == 200
        return Scrape(text)

    def until(self, condition):
        """Returns the first scrape for which the condition holds."""
        return wait_for(lambda: (scrape := self.scrape()) and condition(scrape) and scrape)

    def until_up(self, count):
        return self.until(lambda scrape: sum(value for _, value in scrape.series("gpuvet_gpu_up")) == count)

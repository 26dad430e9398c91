"""A fixture whose commands write down what they do."""

from harness import is_running, wait_until


def sh(script):
    return ["sh", "-c", script]


class Diary:
    def __init__(self, folder):
        self.path, self.pids = folder / "diary", folder / "pids"
        self.path.touch()
        self.pids.touch()
        service = f"$(head -1 {self.pids})"
        self.is_up = f"kill -0 {service}"
        self.kill_service = f"kill -9 {service}; while {self.is_up}; do sleep 0.02; done"

    def note(self, word):
        return f"echo {word} >> {self.path}"

    def fixture(self, **keys):
        """Its service has a child, and a daemon that has left it."""
        family = "echo $$; sleep 300 & echo $!; (setsid sleep 300 & echo $!)"
        return {
            "setup": sh(f"touch made; {self.note('setup')}"),
            "service": sh(f"{{ {family}; }} >> {self.pids}; {self.note('service')}; echo listening; wait"),
            "ready": "^listening$",
            "teardown": sh(self.note("teardown")),
        } | keys

    @property
    def words(self):
        return self.path.read_text().split()

    def take(self):
        """The words so far. It then starts again, once nothing is left running."""
        words = self.words
        assert not self.survivors()
        self.path.write_text("")
        self.pids.write_text("")
        return words

    def wait_for(self, word):
        wait_until(lambda: word in self.words)

    def survivors(self):
        return list(filter(is_running, map(int, self.pids.read_text().split())))

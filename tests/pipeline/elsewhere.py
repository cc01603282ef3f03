"""A cluster without workers, whose tasks and results still travel as bytes."""

import pickle

import cloudpickle


class Elsewhere:
    """Stands for a cluster. `before_tasks` is called once the command has looked at the files."""

    def __init__(self, before_tasks=lambda: None):
        self.tasks, self._before_tasks = [], before_tasks

    def threads(self):
        return 2

    def map(self, function, items, most_ahead=None):
        self._before_tasks()
        for item in items:
            self.tasks.append((getattr(function, "func", function).__name__, item))
            travelled, item = pickle.loads(cloudpickle.dumps((function, item)))
            yield pickle.loads(pickle.dumps(travelled(item)))

    def given(self, function):
        return [item for name, item in self.tasks if name == function]

"""`Dataset`: a source of samples that is also its own loader."""

from __future__ import annotations

import contextlib
import copy
import difflib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jtvm.dataset.drawing import drawn
from jtvm.dataset.seeding import Position, seeded
from jtvm.dataset.sharding import Shards
from jtvm.dataset.utils import collate_batch
from jtvm.dataset.workers import CAN_FORK, Workers
from jtvm.errors import ArgumentError, IntegerOverflowError
from jtvm.log import LOG
from jtvm.ops import array
from jtvm.var import Var
from jtvm.var.arguments import integer

_LEAST = {"batch_size": 1, "num_workers": 0, "buffer_size": 0, "prefetch_factor": 1}
_BUFFER_SIZE = 512 << 20


def at_least(value: Any, least: int, name: str) -> int:
    if (number := integer(value, name)) < least:
        raise ArgumentError(f"{name} must be at least {least}, not {number}")
    return number


class _Itself:
    """`loader.dataset`, which a subclass is free to overwrite."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return instance


class Dataset:
    """Define `__getitem__`, and give the length by `set_attrs(total_len=n)` or `__len__`."""

    batch_size = 16
    num_workers = epoch_id = batch_id = batch_len = 0
    shuffle = drop_last = keep_numpy_array = endless = pin_memory = persistent_workers = False
    buffer_size = _BUFFER_SIZE
    prefetch_factor = 2
    stop_grad = split_batches = True
    sampler: Any = None
    batch_sampler: Any = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    worker_init_fn: Callable[[int], object] | None = None
    dataset: Any = _Itself()

    _uses_workers = CAN_FORK
    _is_loader = False  # whether `DataLoader` has returned it
    # Mangled, since subclasses have attributes of all names.
    __total_len: int | None = None
    __position = Position()
    __workers: tuple[Workers, ...] = ()

    def __init__(
        self,
        batch_size: int = 16,
        shuffle: bool = False,
        drop_last: bool = False,
        num_workers: int = 0,
        buffer_size: int = _BUFFER_SIZE,
        stop_grad: bool = True,
        keep_numpy_array: bool = False,
        endless: bool = False,
    ) -> None:
        super().__init__()
        self.batch_size = at_least(batch_size, 1, "batch_size")
        self.num_workers = at_least(num_workers, 0, "num_workers")
        self.buffer_size = at_least(buffer_size, 0, "buffer_size")
        self.shuffle, self.drop_last, self.endless = shuffle, drop_last, endless
        self.stop_grad, self.keep_numpy_array = stop_grad, keep_numpy_array

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    @property
    def total_len(self) -> int | None:
        """The number of samples."""
        if self.__total_len is None and type(self).__len__ is not Dataset.__len__:
            return len(self)
        return self.__total_len

    @total_len.setter
    def total_len(self, count: int | None) -> None:
        self.__total_len = None if count is None else at_least(count, 0, "total_len")

    def __real_len__(self) -> int:
        if (count := self.total_len) is None:
            raise ArgumentError(
                f"{type(self).__name__} has no length; call set_attrs(total_len=n) or define "
                "__len__"
            )
        return count

    def __batch_len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        count = self.__real_len__() if self.sampler is None else len(self.sampler)
        return count if getattr(self.sampler, "gives_batches", False) else len(self.__cuts(count))

    def __len__(self) -> int:
        """The number of batches."""
        return self.__batch_len__()

    def set_attrs(self, **settings: Any) -> Self:
        """Sets attributes that exist. A loop that is under way keeps its order and its workers."""
        for name, value in settings.items():
            if not hasattr(type(self), name) and not hasattr(self, name):
                hint = "".join(difflib.get_close_matches(name, dir(self), 1))
                raise ArgumentError(
                    f"{type(self).__name__} has no setting {name!r}"
                    + (hint and f"; did you mean {hint!r}?")
                )
            if name in _LEAST:
                at_least(value, _LEAST[name], name)
        for name, value in settings.items():
            setattr(self, name, value)
        return self

    def collate_batch(self, batch: list[Any]) -> Any:
        """One batch of a list of samples. It runs in the workers."""
        return (self.collate_fn or collate_batch)(batch)

    def to_jittor(self, batch: Any) -> Any:
        """The batch with Vars for its arrays. It runs in the process that iterates."""
        if self.keep_numpy_array:
            return batch
        if isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU":
            try:
                return array(batch).stop_grad() if self.stop_grad else array(batch)
            except IntegerOverflowError as error:
                raise IntegerOverflowError(
                    f"a batch holds {batch.min()} to {batch.max()}, which does not fit int32; set "
                    "keep_numpy_array=True, or jt.flags.auto_convert_64_to_32 = 0"
                ) from error
        if isinstance(batch, Var):
            return batch.detach().stop_grad() if self.stop_grad else batch
        # A subclass's own method expects whole batches.
        if isinstance(batch, dict):
            return {key: Dataset.to_jittor(self, value) for key, value in batch.items()}
        if isinstance(batch, list | tuple):
            return [Dataset.to_jittor(self, value) for value in batch]
        return batch

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield from self.__epoch()
            if not self.endless or not self.batch_len:
                return
            self.epoch_id += 1

    def state_dict(self) -> dict[str, int]:
        """Which batch of which epoch is next, and the seed of them all."""
        if not self.__position.is_started and not self.__position.is_loaded:
            self.__position = self.__position.for_next_pass()
        return self.__position.state() | self.__sizes()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on from where `state` was taken."""
        position = Position.of_state(state)
        for name, size in self.__sizes().items():
            if position.batch and state.get(name) != size:
                raise ArgumentError(
                    f"the loader's state was taken within an epoch with {name}={state.get(name)}, "
                    f"but this dataset has {name}={size}"
                )
        self.__position = position

    def terminate(self) -> None:
        """Ends the workers of the loops that are under way."""
        for workers in self.__workers:
            workers.close()

    def reset(self) -> None:
        """Ends the workers. The next loop starts new ones, which see the dataset as it is then."""
        self.terminate()

    def display_worker_status(self) -> None:
        """Logs each worker's progress, its time to load, and how long the loop waited for it."""
        if lines := [line for workers in self.__workers for line in workers.status()]:
            LOG.i("\n".join([f"progress: {self.batch_id + 1}/{self.batch_len}", *lines]))

    def __getstate__(self) -> dict[str, Any]:
        own = {"_Dataset__workers": (), "_Dataset__position": copy.copy(self.__position)}
        return vars(self) | own | {"_is_loader": False}

    def _load_batch(self, indices: Sequence[int]) -> Any:
        return self.collate_batch([self[index] for index in indices])

    def _loads_as(self, kind: type[Dataset]) -> bool:
        """Whether samples and batches are still made as that class makes them."""
        return self.collate_fn is None and all(
            getattr(getattr(self, name), "__func__", None) is getattr(kind, name)
            for name in ("__getitem__", "collate_batch")
        )

    def __sizes(self) -> dict[str, int]:
        return {"total_len": self.total_len or 0, "batch_size": int(self.batch_size)}

    def __cuts(self, count: int) -> range:
        size = at_least(self.batch_size, 1, "batch_size")
        return range(0, count - size + 1 if self.drop_last else count, size)

    def __plan(self, seed: int) -> list[Sequence[int]]:
        """The indices of each batch of an epoch."""
        order: Sequence[Any]
        sampler = self.sampler if self.batch_sampler is None else self.batch_sampler
        if sampler is not None:
            with seeded(seed):
                order = drawn(sampler, self.total_len or 0, self.batch_sampler is not None)
            if self.batch_sampler is not None or (order and isinstance(order[0], list | tuple)):
                return order
        elif self.shuffle:
            # NumPy keeps the numbers of this generator from release to release.
            generator = np.random.RandomState(divmod(seed, 2**32))
            order = generator.permutation(self.__real_len__()).tolist()
        else:
            order = range(self.__real_len__())
        return [order[start : start + self.batch_size] for start in self.__cuts(len(order))]

    def __epoch(self) -> Iterator[Any]:
        position = self.__position = self.__position.for_next_pass()
        position.is_started = True
        plan = self.__plan(position.seed_of("order"))
        shards = Shards(self.split_batches)
        if self.shuffle or self.sampler is not None or self.batch_sampler is not None:
            plan = shards.common(plan, self.total_len)
        self.batch_len = len(plan)

        def load(number: int) -> Any:
            with seeded(position.seed_of(shards.name_of(number))):
                return shards.load(plan[number], self._load_batch)

        numbers = range(position.batch, len(plan))
        with contextlib.closing(shards), self.__source(load, numbers) as receive:
            for number in numbers:
                ready = [self.to_jittor(receive(number))]
                shards.begin(plan[number], ready[0])
                self.batch_id, position.batch = number, number + 1
                yield ready.pop()  # A name here would keep the batch alive.
        position.finish_epoch()

    @contextlib.contextmanager
    def __source(
        self, load: Callable[[int], Any], numbers: range
    ) -> Generator[Callable[[int], Any]]:
        if not at_least(self.num_workers, 0, "num_workers") or not self._uses_workers:
            yield load
            return
        workers = Workers(numbers, self.num_workers, self.prefetch_factor, self.buffer_size)
        self.__workers += (workers,)
        try:
            workers.start(load, self.worker_init_fn or (lambda number: None))
            yield workers.receive
        finally:
            self.__workers = tuple(other for other in self.__workers if other is not workers)
            workers.close()

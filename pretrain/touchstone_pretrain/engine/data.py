"""The blend as Megatron datasets. A step's sequences depend only on its number, not on the layout."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from megatron.core.datasets.blended_dataset import BlendedDataset
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import Split

from touchstone_core.formats.corpus import BlendPart, TokenFile
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.fingerprint import fingerprint
from touchstone_pretrain.engine.token_files import JoinedTokenFiles, index_token_files
from touchstone_pretrain.engine.world import on_first
from touchstone_pretrain.job import PretrainJob

# Runs with different seeds are validated on the same sequences.
_VALIDATION_SEED = 0


@dataclass(frozen=True)
class PackedSequence:
    tokens: torch.Tensor
    labels: torch.Tensor
    # 1 where the label counts: everywhere but in padding.
    weights: torch.Tensor
    # The length of each document in it.
    lengths: list[int]

    @classmethod
    def of(cls, sample: dict[str, torch.Tensor]) -> "PackedSequence":
        lengths = [length for length in sample["cu_seqlens"].diff().tolist() if length]
        return cls(sample["tokens"], sample["labels"], sample["loss_mask"], lengths)

    @classmethod
    def unscored(cls, *documents: torch.Tensor) -> "PackedSequence":
        tokens = torch.cat(documents)
        return cls(tokens, tokens, torch.zeros(len(tokens)), [len(document) for document in documents])

    @classmethod
    def random(
        cls, random: np.random.Generator, vocabulary: int, length: int, documents: int
    ) -> "PackedSequence":
        tokens = torch.from_numpy(random.integers(vocabulary, size=length + 1))
        cuts = random.choice(np.arange(1, length), min(documents, length) - 1, replace=False)
        return cls(tokens[:-1], tokens[1:], torch.ones(length), np.diff([0, *sorted(cuts), length]).tolist())


class _Pool:
    """The first sequences of a shuffled dataset, passed over again and again in a new order each time."""

    def __init__(self, packed: Any, size: int, samples: int, seed: int) -> None:
        self._packed = packed
        random = np.random.RandomState(seed % 2**32)
        self._order = np.concatenate([random.permutation(size) for _ in range(0, samples, size)])
        self.index_split, self.unique_identifiers = packed.index_split, packed.unique_identifiers

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, at: int) -> Any:
        return self._packed[int(self._order[at])]


class Batches:
    def __init__(self, job: PretrainJob) -> None:
        self._job, self._blend = job, job.read_blend()
        self.steps = job.settings.total_steps(self._blend.token_budget)
        index = job.out / "index"
        on_first(lambda: self._build_index(index))
        self._train, self._validation = self._open(index, building=False)

    def batch(self, step: int, replica: int = 0, replicas: int = 1) -> list[PackedSequence]:
        """A data-parallel replica's share of a step. The first step is 1."""
        size = self._job.settings.global_batch_size
        return [
            PackedSequence.of(self._train[at])
            for at in range((step - 1) * size + replica, step * size, replicas)
        ]

    def digest(self, step: int) -> str:
        every = max(1, self._job.settings.global_batch_size // 16)
        return fingerprint([sequence.tokens.tolist() for sequence in self.batch(step, 0, every)])

    def held_out(self, replica: int, replicas: int) -> tuple[list[tuple[str, PackedSequence]], int]:
        """A replica's share of the validation sequences with their sources, and the number in all shares."""
        limit = self._job.settings.validation_sequences
        chosen = [
            (name, at) for name, each in self._validation.items() for at in range(min(len(each), limit))
        ]
        share = [
            (name, PackedSequence.of(self._validation[name][at])) for name, at in chosen[replica::replicas]
        ]
        return share, len(chosen)

    def _build_index(self, index: Path) -> None:
        mark = index / fingerprint([self._job.identity(), self._blend.model_dump(exclude_defaults=True)])
        if not mark.exists():
            # Megatron writes its indices in place, so a kill could leave one that looks whole.
            with atomic_folder(index) as scratch:
                self._open(scratch, building=True)
                (scratch / mark.name).touch()

    def _open(self, index: Path, *, building: bool) -> tuple[Any, dict[str, Any]]:
        def dataset(number: int, split: Any, files: list[TokenFile], samples: int | None) -> Any:
            name = f"{split.name}-{number}"
            if building:
                index_token_files(self._job.blend, files, index / name)
            documents = JoinedTokenFiles(self._job.blend, files, index / name)
            if not building:
                on_first(documents.check_sizes)
            # Only building needs the list of documents, which is large.
            everything = np.arange(len(documents.sequence_lengths) if building else 0, dtype=np.int32)
            seed = self._job.seed + number if split == Split.train else _VALIDATION_SEED
            # A name in place of the path keeps the index valid when the run's folder is moved.
            packed = GPTDataset(documents, name, everything, samples, split, self._config(index, seed))
            # Megatron would cache the first sequence's loss mask with its padding, and apply it to all.
            packed.masks_and_position_ids_are_cacheable = False
            return packed

        def source(number: int, part: BlendPart, samples: int) -> Any:
            if self._blend.pool_share == 1:
                return dataset(number, Split.train, part.train, samples)
            length = self._job.settings.sequence_length
            size = self._blend.pool(part, length) // length
            return _Pool(
                dataset(number, Split.train, part.train, size), size, samples, self._job.seed + number
            )

        total = self.steps * self._job.settings.global_batch_size
        parts = list(enumerate(self._blend.parts))
        trained = [(number, part) for number, part in parts if part.weight]
        shares = [part.weight / sum(part.weight for _, part in trained) for _, part in trained]
        # Megatron's blending never runs more than one sequence ahead of a source's share.
        sources = [
            source(number, part, min(total, int(total * share) + 2))
            for (number, part), share in zip(trained, shares, strict=True)
        ]
        train = BlendedDataset(sources, shares, total, self._config(index, self._job.seed))
        validation = {
            part.name: dataset(number, Split.valid, part.validation, None)
            for number, part in parts
            if sum(file.tokens for file in part.validation) > 1
        }
        return train, validation

    def _config(self, index: Path, seed: int) -> Any:
        tokenizer = SimpleNamespace(
            eod=self._blend.end_of_document_id, vocab_size=self._blend.vocabulary_size, unique_identifiers={}
        )
        return GPTDatasetConfig(
            random_seed=seed % 2**32,
            sequence_length=self._job.settings.sequence_length,
            path_to_cache=str(index),
            tokenizer=tokenizer,
            inter_document_masking=True,
            drop_last_partial_validation_sequence=False,
            create_attention_mask=False,
            reset_attention_mask=False,
            reset_position_ids=False,
            eod_mask_loss=False,
        )

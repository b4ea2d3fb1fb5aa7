"""Rows that pack several documents, for a model that would let them attend to one another. Each runs alone."""

from __future__ import annotations

import torch
from torch import Tensor

from .._kv.past import Past
from .._kv.state import pick_rows
from .._kv.tokens import DOCUMENT_STARTS, Tokens
from .step import Job, StepRequest, StepResult
from .stepping import feed


def feed_documents(job: Job, past: Past, request: StepRequest) -> StepResult:
    new = request.new
    real, results, places = new.full_mask(new.device) == 1, [], []
    for row, starts in enumerate(new.fields[DOCUMENT_STARTS]):
        rows, documents = torch.tensor([row], device=new.device), starts.cumsum(0)
        for document in sorted(set(documents[real[row]].tolist())):
            columns = ((documents == document) & real[row]).long().nonzero()[:, 0]
            start = Past(Tokens.empty(1), source=past.source and past.source.map(pick_rows(rows), 1))
            results.append(feed(job, start, StepRequest(new.take(rows, columns[None]))).output)
            places.append((row, columns))

    def by_token(*parts: Tensor) -> Tensor:
        whole = parts[0].new_zeros(new.batch, new.width, *parts[0].shape[2:])
        for (row, columns), part in zip(places, parts):
            whole[row, columns.to(part.device)] = part[0]
        return whole

    def by_pair(*parts: Tensor) -> Tensor:
        whole = parts[0].new_zeros(new.batch, parts[0].shape[1], new.width, new.width)
        for (row, columns), part in zip(places, parts):
            whole[row][:, columns[:, None], columns] = part[0]
        return whole

    output = results[-1]._replace(
        main=by_token(*(result.main for result in results)),
        hidden_states=tuple(map(by_token, *(result.hidden_states or () for result in results))) or None,
        attentions=tuple(map(by_pair, *(result.attentions or () for result in results))) or None,
    )
    return StepResult(output, Past(new, None, past.source), job.route)

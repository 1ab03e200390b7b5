"""Reading finished experiments back."""

from dataclasses import dataclass

from saferl_core.tracking.store import CHOSEN_TAG, RESULTS, Store


@dataclass(frozen=True)
class Row:
    run_id: str
    params: dict[str, str]
    metrics: dict[str, float]
    chosen: tuple[str, ...] = ()  # the keys that its params.yaml had changed


def finished_rows(store: Store) -> list[Row]:
    """Oldest first."""
    runs = store.runs(RESULTS, "attributes.status = 'FINISHED'")
    runs.sort(key=lambda run: run.info.start_time)
    return [
        Row(
            run.info.run_id,
            run.data.params,
            run.data.metrics,
            tuple(run.data.tags.get(CHOSEN_TAG, "").split()),
        )
        for run in runs
    ]


def training_curve(store: Store, row: Row, name: str) -> dict[int, float]:
    history = store.client.get_metric_history(row.run_id, f"train/{name}")
    return dict(sorted((point.step, point.value) for point in history))

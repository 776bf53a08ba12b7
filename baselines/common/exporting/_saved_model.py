"""A SavedModel, with signatures for the most likely and for sampled actions."""

from pathlib import Path
from typing import Any

from baselines.common._system.files import filling
from baselines.common.exporting._graph import described, frozen, signatures_of
from baselines.common.graph.tensorflow import tf
from baselines.common.policy_model import PolicyModel


def write_saved_model(model: PolicyModel[Any], folder: Path, action_masks: bool | None) -> dict[str, str]:
    """Return a description of each signature."""
    masked = model.needs_action_mask if action_masks is None else action_masks
    signatures = signatures_of(model, for_tensorflow=True, masked=masked)
    definition, saved_model = frozen(model, signatures.values()), tf.compat.v1.saved_model
    with filling(folder) as draft, tf.Graph().as_default() as graph, tf.compat.v1.Session(graph=graph) as session:
        tf.import_graph_def(definition, name="")
        definitions = {name: saved_model.predict_signature_def(*signature) for name, signature in signatures.items()}
        builder = saved_model.Builder(str(draft))
        builder.add_meta_graph_and_variables(session, [saved_model.SERVING], definitions)
        builder.save()
    return {name: described(signature) for name, signature in signatures.items()}

"""Helpers for a graph of the caller's own, against NumPy. `test_tf1_mode.py` runs these again in TF1 mode."""

import os
import pickle

import joblib
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from baselines import logger, ppo2
from baselines.a2c import utils
from baselines.common import models, mpi_util, tf_util
from baselines.common.distributions import make_pdtype
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf
from baselines.common.input import encode_observation, observation_input, observation_placeholder
from baselines.common.mpi_adam import MpiAdam

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def session():
    np.random.seed(0)
    with tf.Graph().as_default(), tf_util.single_threaded_session() as session:
        tf.compat.v1.set_random_seed(0)
        yield session


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def variable(name, value):
    return tf.compat.v1.get_variable(name, initializer=np.float32(value))


def placeholder(shape, name=None):
    return tf.compat.v1.placeholder(tf.float32, shape, name)


def test_sessions(session, monkeypatch):
    assert tf_util.get_session() is session
    assert tf_util.in_session(lambda: tf_util.get_session() is not session)()
    monkeypatch.setenv("RCALL_NUM_CPU", "3")
    assert tf_util.make_session()._config.intra_op_parallelism_threads == 3
    own = tf_util.make_session(make_default=True, graph=(graph := tf.Graph()))
    assert (tf_util.get_session(), tf.compat.v1.get_default_graph()) == (own, graph)
    own.close()


def test_initialize_spares_what_it_has_initialised_in_this_session(session):
    first = variable("first", 1)
    tf_util.initialize()
    session.run(first.assign(5))
    second = variable("second", 2)
    tf_util.initialize()
    assert session.run([first, second]) == [5, 2]
    with tf_util.make_session() as other:
        tf_util.initialize()
        assert other.run([first, second]) == [1, 2]


def test_function_takes_positions_names_and_givens_and_runs_updates():
    with tf.compat.v1.variable_scope("inner"):
        price, count = placeholder((), "price"), placeholder((), "count")
    calls = variable("calls", 0)
    tf_util.initialize()
    total = tf_util.function([price, count], price * count, updates=[calls.assign_add(1)], givens={count: 10})
    assert [total(2), total(2, 3), total(count=4, price=5), total(3, count=3)] == [20, 6, 20, 9]
    assert tf_util.function([], [calls, calls + 1])() == [4, 5]
    assert tf_util.function([price], {"double": 2 * price}, updates=calls.assign(0))(4) == {"double": 8}
    for arguments, named in [((1, 2, 3), {}), ((1,), {"price": 2}), ((1,), {"cuont": 2})]:
        with pytest.raises(TypeError, match="input"):
            total(*arguments, **named)


@pytest.mark.parametrize(
    ("declared", "given", "fitted"),
    [
        ((None, 3), (3,), (1, 3)),
        ((None,), (4, 1), (4,)),
        ((None, None), (2, 3), (2, 3)),
        (None, (2, 3), (2, 3)),
        ((None, 3), (3, 2), None),  # a reshape would mix the rows
        ((None, 3), (4,), None),
    ],
)
def test_adjust_shape_changes_only_axes_of_length_one(declared, given, fitted):
    if fitted:
        assert np.shape(tf_util.adjust_shape(placeholder(declared), normal(*given).tolist())) == fitted
    else:
        with pytest.raises(UsageError, match="does not fit"):
            tf_util.adjust_shape(placeholder(declared), normal(*given))


def test_placeholders_are_kept_for_each_graph():
    first = tf_util.get_placeholder("ob", tf.float32, [None, 2])
    assert tf_util.get_placeholder("ob", np.float32, (None, 2)) is first is tf_util.get_placeholder_cached("ob")
    with pytest.raises(UsageError, match="already"):
        tf_util.get_placeholder("ob", tf.float32, [None, 3])
    with tf.Graph().as_default() as graph:
        assert tf_util.get_placeholder("ob", tf.float32, [None, 3]).graph is graph


def test_flat_vectors_follow_the_order_of_the_list(session):
    table, unused, scale = variable("table", [[3, 4], [1, 1]]), variable("unused", [7]), variable("a", 0.25)
    variables = [table, unused, scale]
    tf_util.initialize()
    loss = 0.5 * tf.reduce_sum(tf.gather(table, [0]) ** 2) + 0.5 * scale**2
    assert session.run(tf_util.flatgrad(loss, variables)).tolist() == [3, 4, 0, 0, 0, 0.25]
    assert session.run(tf_util.flatgrad(loss, variables, 1.0)) == pytest.approx([0.6, 0.8, 0, 0, 0, 0.25])
    tf_util.SetFromFlat(variables)(np.arange(6))
    assert tf_util.GetFlat([scale, table])().tolist() == [5, 0, 1, 2, 3]
    assert (tf_util.var_shape(table), tf_util.numel(table), tf_util.intprod([2, 3])) == ([2, 2], 4, 6)
    with pytest.raises(UsageError, match="known only"):
        tf_util.numel(placeholder([None]))


def test_small_equations(session):
    x = 3 * normal(5, 4)
    tensor = tf.constant(x)
    expected = [
        (tf_util.huber_loss(tensor, 1.5), special.huber(1.5, x)),
        (tf.gradients(tf_util.huber_loss(tensor, 1.5), tensor)[0], x.clip(-1.5, 1.5)),
        (tf_util.lrelu(tensor, 0.3), np.where(x > 0, x, 0.3 * x)),
        (tf_util.switch(tf.constant(0), tensor, -tensor), -x),
        (tf_util.switch(tf.constant(True), tensor, -tensor), x),
        (tf_util.flattenallbut0(tf.reshape(tensor, [5, 2, 2])), x),
        (utils.mse(tensor, 1.0), (x - 1) ** 2 / 2),
        (utils.cat_entropy(tensor), stats.entropy(special.softmax(x, 1), axis=1)),
    ]
    for got, right in expected:
        np.testing.assert_allclose(session.run(got), right, 1e-4, 1e-6)
    draws = session.run(utils.sample(tf.math.log(tf.tile([[0.1, 0.2, 0.7]], [4000, 1]))))
    assert np.bincount(draws) / 4000 == pytest.approx([0.1, 0.2, 0.7], abs=0.03)


@pytest.mark.parametrize(("shape", "axis"), [((5, 3), 0), ((5, 3), 1), ((2, 3, 4), 0), ((2, 3, 4), -2)])
def test_normc_gives_each_column_its_norm(session, shape, axis):
    weights = tf.compat.v1.get_variable("w", shape, tf.float64, tf_util.normc_initializer(0.5, axis))
    tf_util.initialize()
    np.testing.assert_allclose(np.linalg.norm(session.run(weights), axis=axis), 0.5)


def test_variables_return_from_every_kind_of_file(session, tmp_path):
    with tf.compat.v1.variable_scope("net"):
        variables = [variable("w", normal(2, 3)), variable("step", 7)]
    tf_util.initialize()
    assert utils.find_trainable_variables("net") == variables
    get, put = tf_util.GetFlat(variables), tf_util.SetFromFlat(variables)
    right = get()
    tf_util.save_variables(tmp_path / "new" / "dict")
    tf_util.save_state(tmp_path / "newer" / "state")
    by_name = joblib.load(tmp_path / "new" / "dict")
    assert list(by_name) == ["net/w:0", "net/step:0"]
    joblib.dump(by_name, tmp_path / "joblib")
    joblib.dump(session.run(variables), tmp_path / "list")
    loads = [(tf_util.load_variables, name) for name in ("new/dict", "joblib", "list", "newer/state")]
    for load, name in [*loads, (tf_util.load_state, "newer/state")]:
        put(np.zeros(7))
        load(tmp_path / name)
        assert np.array_equal(get(), right), name


def test_variables_that_started_from_one_tensor_load_apart(tmp_path):
    zeros = tf.zeros([1])
    variables = [tf.compat.v1.Variable(zeros, name=name) for name in "ab"]
    joblib.dump({"a:0": np.float32([1]), "b:0": np.float32([2])}, tmp_path / "file")
    tf_util.load_variables(tmp_path / "file")
    assert tf_util.GetFlat(variables)().tolist() == [1, 2]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a:0": np.zeros(2)}, "has no b"),
        ({"a:0": np.zeros(2), "b:0": np.zeros(3)}, "b is shaped"),
        ([np.zeros(2)], "lists 1 arrays"),
        ({"a:0": Trap()}, "nothing in it was run"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(session, tmp_path, monkeypatch, content, message):
    variables = [variable("a", [1, 1]), variable("b", [2, 2])]
    tf_util.initialize()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_bytes(pickle.dumps(content))
    with pytest.raises(UsageError, match=message):
        tf_util.load_variables("file")
    assert tf_util.GetFlat(variables)().tolist() == [1, 1, 2, 2] and os.listdir() == ["file"]  # noqa: PTH208


def test_a_models_variables_are_not_in_the_default_graph(tmp_path):
    for call in (tf_util.save_state, tf_util.save_variables, tf_util.load_state, tf_util.load_variables):
        with pytest.raises(UsageError, match=r"model\.save"):
            call(tmp_path / "model")
    with pytest.raises(UsageError, match=r"model\.parameters"):
        utils.find_trainable_variables("ppo2_model")
    variable("own", 1)
    tf_util.initialize()
    with ppo2.fit("mlp", "CartPole-v1", total_timesteps=0):
        for call in (lambda: tf_util.save_variables(tmp_path / "own"), lambda: utils.find_trainable_variables("pi")):
            with pytest.warns(UserWarning, match=r"model\.save"):
                call()


def test_display_var_info_counts_all_but_adams(tmp_path):
    tf.compat.v1.train.AdamOptimizer().minimize(tf.reduce_sum(variable("w", normal(40, 30))))
    with logger.scoped_configure(str(tmp_path), ["log"]):
        tf_util.display_var_info(tf.compat.v1.global_variables())
    assert "1,200 parameters" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("space", "given", "encoded"),
    [
        (spaces.Discrete(3), [2, 0], [[0, 0, 1], [1, 0, 0]]),
        (spaces.MultiDiscrete([2, 3]), [[1, 2]], [[0, 1, 0, 0, 1]]),
        (spaces.Box(0, 255, (2,), np.uint8), [[0, 255]], [[0, 255]]),
        (spaces.Box(-9, 9, (1,), np.int8), [[-3]], [[-3]]),
    ],
)
def test_observations_are_one_hot_or_float(session, space, given, encoded):
    fed, tensor = observation_input(space)
    assert tensor.dtype == tf.float32 and session.run(tensor, {fed: given}).tolist() == encoded
    fed = observation_placeholder(space, len(given), "other")
    assert (fed.op.name, fed.shape.as_list()) == ("other", list(np.shape(given)))
    assert session.run(encode_observation(space, fed), {fed: given}).tolist() == encoded


def slow_lstm(weights, inputs, starts, state):
    """One environment at a time, and one step at a time."""

    def normalized(x, part):
        if f"g{part}" not in weights:
            return x
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights[f"g{part}"] + weights[f"b{part}"]

    outputs = []
    for x, start in zip(inputs, starts, strict=True):
        cell, hidden = np.split(state * (1 - start), 2)
        gates = normalized(x @ weights["wx"], "x") + normalized(hidden @ weights["wh"], "h") + weights["b"]
        admit, keep, show, candidate = np.split(gates, 4)
        cell = special.expit(keep) * cell + special.expit(admit) * np.tanh(candidate)
        outputs.append(special.expit(show) * np.tanh(normalized(cell, "c")))
        state = np.concatenate([cell, outputs[-1]])
    return outputs, state


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("cell", [utils.lstm, utils.lnlstm])
def test_lstms_over_lists(session, cell, steps):
    inputs, starts, state = normal(2, steps, 3), np.float32(normal(2, steps) > 0.3), normal(2, 10)
    fed = placeholder([2 * steps, 3])
    xs, ms = utils.batch_to_seq(fed, 2, steps), utils.batch_to_seq(tf.constant(starts.ravel()), 2, steps)
    outputs, last = cell(xs, ms, tf.constant(state), "memory", nh=5, init_scale=0.5)
    tf_util.initialize()
    variables = {each.op.name.removeprefix("memory/"): each for each in tf.compat.v1.trainable_variables()}
    np.testing.assert_allclose(np.linalg.norm(session.run(variables["wh"]), axis=1), 0.5, 1e-5)
    session.run([each.assign(normal(*each.shape.as_list())) for each in variables.values()])
    rows, last, weights = session.run([utils.seq_to_batch(outputs), last, variables], {fed: inputs.reshape(-1, 3)})
    right_rows, right_last = zip(*map(slow_lstm, [weights] * 2, inputs, starts, state), strict=True)
    np.testing.assert_allclose(rows, np.concatenate(right_rows), atol=1e-4)
    np.testing.assert_allclose(last, right_last, atol=1e-4)
    flat = utils.batch_to_seq(tf.range(6), 2, 3, flat=True)
    assert session.run(flat[1]).tolist() == [1, 4] and session.run(utils.seq_to_batch(flat, True)).tolist() == [
        *range(6)
    ]


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(-1, 1, (2,))], ids=str
)
def test_layers_and_distributions_learn_in_the_callers_graph(session, space):
    images = placeholder([None, 36, 36, 1])
    features = [
        utils.conv_to_fc(utils.conv(images, "c", nf=2, rf=8, stride=8)),
        tf_util.flattenallbut0(tf_util.conv2d(images, 2, "d", (4, 8), (8, 4), "VALID")),
        models.cnn_small()(images),
    ]
    kind = make_pdtype(space)
    distribution, _ = kind.pdfromlatent(utils.fc(tf.concat(features, 1), "f", 4), init_scale=0.01)
    actions = kind.sample_placeholder([None])
    loss = tf.reduce_mean(distribution.neglogp(actions))
    train = tf_util.function([images, actions], loss, tf.compat.v1.train.AdamOptimizer(1e-3).minimize(loss))
    tf_util.initialize()
    batch = normal(4, 36, 36, 1)
    chosen = session.run(distribution.sample(), {images: batch})
    losses = [train(batch, chosen) for _ in range(30)]
    assert losses[-1] < losses[0] - 0.1


def test_mpi_adam_steps_variables_as_tensorflows_adam_does(session):
    ours, theirs = variable("ours", [1, -2]), variable("theirs", [1, -2])
    step = tf.compat.v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(theirs**4), var_list=[theirs])
    gradient = tf_util.function([], tf_util.flatgrad(tf.reduce_sum(ours**4), [ours]))
    adam = MpiAdam([ours])  # before the variables have values
    tf_util.initialize()
    adam.sync()
    for _ in range(5):
        adam.update(gradient(), 0.1)
        session.run(step)
    np.testing.assert_allclose(*session.run([ours, theirs]), 1e-5)
    assert np.array_equal(MpiAdam(var_list=[ours]).getflat(), session.run(ours))


def gradients_on_this_rank():
    """programs/recurrent.py calls this on its two ranks, which saves starting two more."""
    from baselines.common.mpi_adam_optimizer import MpiAdamOptimizer
    from mpi4py import MPI

    from baselines.common.errors import RunError

    rank = MPI.COMM_WORLD.rank
    with tf.Graph().as_default(), tf_util.make_session(num_cpu=2) as session:
        weights, unused, apart = variable("w", [1, 1]), variable("unused", 0), variable("apart", rank)
        loss = tf.reduce_sum(weights * [[4.0, 0.0], [0.0, 8.0]][rank])
        tf_util.initialize()
        results = []
        for options in ({}, {"mpi_rank_weight": [3, 1][rank]}, {"mpi_rank_weight": rank, "grad_clip": 2}):
            ((gradient, _),) = MpiAdamOptimizer(MPI.COMM_WORLD, **options).compute_gradients(loss, [weights, unused])
            results.append(gradient)
        with pytest.raises(tf.errors.OpError, match=f"(?s){RunError.__name__}.*sync_from_root"):
            session.run(MpiAdamOptimizer(None).compute_gradients(apart**2, [apart]))
        mpi_util.sync_from_root(session, [apart])
        assert session.run(apart) == 0
        return [session.run(each).tolist() for each in results]

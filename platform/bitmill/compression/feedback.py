"""One user's message under each rule of error feedback.

A user's state is flat. With `d` its update and `Q` the codec:

- Classic: the residual `e`. It sends `Q(d + e)`, and keeps the rest.
- EF21 (Richtarik and others): the estimate `g`. It sends `q = Q(d - g)`, and adds `q` to `g`.
- DGC (Lin and others, arXiv 1712.01887): the residual `v`, then the velocity `u`. With `u = m u + d`
  and `v += u`, it sends `Q(v)`, takes that from `v`, and zeroes `u` where it sent something.

With `two_phase`, the server keeps a classic residual under all three.
"""

from bitmill.compression.arrays import Array, zeros_beside
from bitmill.compression.kernels import kernels_for
from bitmill.compression.scheme import Scheme


def encode_update(
    scheme: Scheme, update: Array, state: Array | None, key: int, residual_weight: float = 1.0
) -> bytes:
    """The message in the format `scheme.rounds[0].up`.

    `state` has `scheme.user_vectors * scheme.size` entries, or is None if that is 0. It is changed in place,
    unless `NonFiniteGradient` is raised. `update` is left holding what the codec was given.
    """
    message_format = scheme.rounds[0].up
    if (found := 0 if state is None else len(state)) != scheme.user_vectors * scheme.size:
        raise ValueError(f"the user's state has {found:,} entries, not {scheme.user_vectors * scheme.size:,}")
    if state is None:
        return message_format.encode(update, key)
    if scheme.error_feedback == "dgc":
        return _encode_with_momentum(scheme, update, state, key)
    if scheme.error_feedback == "ef21":
        update -= state
        message = message_format.encode(update, key)
        message_format.add_decoded(message, 1.0, state)
        return message
    update += state if residual_weight == 1 else residual_weight * state
    return message_format.encode(update, key, state)


def add_received(scheme: Scheme, message: bytes, update: Array, state: Array | None) -> None:
    """Make the next `encode_update` pass on another user's message too, as in a ring."""
    add_decoded = scheme.rounds[0].up.add_decoded
    if state is None or scheme.error_feedback is True:
        add_decoded(message, 1.0, update)
    elif scheme.error_feedback == "ef21":
        # The message is a difference already. The users' estimates then sum to that of all last messages.
        add_decoded(message, -1.0, state)
    else:  # The message has had its momentum.
        add_decoded(message, 1.0, state[: scheme.size])


def _encode_with_momentum(scheme: Scheme, update: Array, state: Array, key: int) -> bytes:
    message_format, residual = scheme.rounds[0].up, state[: scheme.size]
    velocity = scheme.feedback_momentum * state[scheme.size :]
    velocity += update
    update[:] = velocity
    update += residual
    message, sent = message_format.encode(update, key), zeros_beside(update, scheme.size)
    message_format.add_decoded(message, 1.0, sent)
    for size, span in zip(scheme.sizes, scheme.spans, strict=True):
        if size > scheme.bypass_size:  # The others are sent whole, and masking would take all their momentum.
            kernels_for(sent).clear_where_sent(velocity[span], sent[span])
    residual[:] = update
    residual -= sent
    state[scheme.size :] = velocity
    return message

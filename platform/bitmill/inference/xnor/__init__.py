"""Inference on packed bits, for layers whose weights and inputs are both binary."""

from bitmill.inference.xnor.engine import suits_xnor, to_xnor

__all__ = ["suits_xnor", "to_xnor"]

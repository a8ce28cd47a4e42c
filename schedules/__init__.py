"""Kernels lowered to TVM's tensor expressions and TIR, and the templates that schedule them.

Choosing a template and its config needs no TVM, so that a run on a full cache never imports it.
"""

"""This package keeps programs working that were written for an earlier release."""

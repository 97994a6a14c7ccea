"""Enrolment, and RPC between hosts and control."""

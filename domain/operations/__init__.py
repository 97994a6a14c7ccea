"""Views that span several aggregates: status, readiness and approvals."""

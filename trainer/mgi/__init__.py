"""MGI, the slow loop: the guideline as a parameter, improved by a critic's diagnoses.

Where it departs from MemCoE:
- A step first tries to add one rule, which a small critic can find. Only then does it rewrite.
- A rewrite is kept only if it answers more validation episodes, and the run stops when rewrites stop helping.
- Tasks that failed in production are diagnosed too, with their users' feedback.
- The rewriter sees only patterns from which users' details have been masked.
"""

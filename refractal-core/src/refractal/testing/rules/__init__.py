"""The adapter rules. A rule's docstring is its promise, and then the usual cause of a failure.

A rule raises `Broken` or `Inapplicable`. One that holds may return what it could not try.
"""

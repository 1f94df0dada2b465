"""Bookmarks: tasks, mailboxes and gates, and closing them."""

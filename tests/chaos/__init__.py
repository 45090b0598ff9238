"""Three replicas behind nginx on one PostgreSQL, with clients at work while everything is being killed."""

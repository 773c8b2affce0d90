"""Operations on observations, actions and their spaces."""

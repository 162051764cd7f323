"""`tro.reduce`: a reduction whose reducer the user writes."""

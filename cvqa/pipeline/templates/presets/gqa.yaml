# GQA by structural question type (cvqa's own stream)
stream:
  format: gqa
  tasks: [query, verify, choose, logical, compare]

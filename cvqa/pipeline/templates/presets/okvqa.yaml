# OK-VQA by knowledge category (cvqa's own stream)
stream:
  format: okvqa
  tasks: [one, two, three, four, five, six, seven, eight, nine, ten, other]

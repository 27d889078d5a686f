# Edit and run `dvc repro`, or try a change with `dvc exp run -S block.key=value`.

# continual or choice; after changing it, run `cvqa upgrade`
pipeline: continual

# One seed for all training; null leaves each block its own
seed: null

# The data, and the tasks in it
stream:
  data: null                      # A file, a folder or a list of them; null generates scenes
  images: null                    # Folder of images, or a list of them; null looks beside the data
  corrections: null               # A file of answers that replace the data's, or a list of them
  # Task ids, in the order they are learned; `cvqa check DATA` lists them
  tasks: [exist, color, shape, count, position]
  # Tasks whose source files may be gone; `cvqa retire` fills this
  retired: []
  # Data of tasks that joined later; `cvqa add` fills this
  added: []
  format: auto                    # auto, table, vqa_v2, vqacl, tdiuc, okvqa, gqa or vizwiz
  columns:                        # Column names, where not the usual ones
    image: null                   # Image file name, path or bytes
    question: null                # Question text
    answer: null                  # One answer, never split
    answers: null                 # Several answers, one per annotator
    task: null                    # Task label, any text
    split: null                   # train, val or test
    id: null                      # Question id, unique within its task
    question_type: null           # Finer type, for per-type scores
    options: null                 # Choices of a multiple-choice question
  encoding: null                  # Text encoding, if not UTF-8, UTF-16 or Windows-1252
  list_separator: '|'             # What parts several answers or options in one cell
  use_options: true               # A row that has options is learned and scored among them
  answer_as: auto                 # How a row names its right option: auto, text, letter, index0 or index1
  task_from: auto                 # auto, column, file, wording, image_map, supercategory or object_group
  wording: null                   # Task to the words that open its questions; null uses VQACL's ten tasks
  trust_question_type: false      # Take any question_type column for VQA v2's, when tasks come from wording
  image_map: null                 # File that gives each image a domain or a COCO category
  novel:                          # VQACL's novel-composition test
    group: null                   # Object group (1 to 5) kept out of training; needs image_map
    # Tasks that still train on that group
    seen_in: [recognition]
  resplit: false                  # Ignore the data's own splits and cut by image
  val_share: 0.15                 # Share of images for validation
  test_share: 0.25                # Share of images for testing
  allow_shared_images: false      # Accept splits that share images; the report then says so
  skip_bad_rows: false            # Leave out and count bad rows and images, instead of stopping
  scoring: auto                   # auto, plain, any, exact, relaxed, anls or official; or by task: {charts: relaxed}
  # Those of a scoring rule of your own, named as file.py:Class
  scoring_settings: {}
  scenes:                         # The generated scenes
    images: 360                   # Images to generate.
    questions_per_image: 8        # From 5 on, every image is asked about in every task.
    size: 224                     # Width and height, in pixels.
    seed: 0                       # Another seed gives other images and questions.

# The frozen model
backbone:
  name: Salesforce/blip-vqa-base  # hub name or folder of a BLIP-VQA, ViLT, FLAVA or generative model
  revision: null                  # hub commit; null takes the copy already downloaded, or else the newest
  adapted_layers: 12              # the cut: layers from the top that hold LoRA (12 is BLIP's decoder), or all
  resolution: 224                 # images are squashed to this square, unless the model is generative
  lanczos_size: null              # squash to this square with Lanczos first, as the paper does
  max_tokens: auto                # the longest question or option; auto is all that the model can take
  precision: auto                 # auto is bfloat16 on CUDA and float32 elsewhere
  tiles: 1                        # generative: tiles along the longer side of an image
  prompt: "{question}\nAnswer briefly."  # generative: the text that follows the image
  max_answer_tokens: 32           # generative: the longest answer that it writes; auto suits each task
  adapted_tokens: after_image     # generative: LoRA acts on those after_image, or on all (slower)

# What is cached for each question
features:
  proposals: 4                    # answers that an untrained BLIP generates for each question
  question_encoder: sentence-transformers/all-MiniLM-L6-v2  # text model that embeds questions for routers
  question_encoder_revision: null  # its hub commit
  question_pooling: mean          # its first token, or the mean of its tokens

# Each task's LoRA adapter and head
expert:
  head: pretrained                # BLIP's output layer, scratch (a random MLP), cosine, balanced or generative
  use_proposals: always           # heads may give the answers that BLIP generated; true: only pretrained ones
  head_sees_image: auto           # the head also reads the pooled image; auto: where validation prefers it
  loss: softmax                   # softmax, binary (the paper's), or ldam or gcl for long tails
  margin: 0.5                     # of ldam and gcl, as a cosine
  min_answer_score: 2.0           # summed over training rows, for an answer to enter the vocabulary
  max_answers: 3129               # the vocabulary keeps the most frequent
  answer_list: null               # JSON list of the only answers that a vocabulary may hold
  rank: 8                         # of LoRA
  alpha: 32                       # LoRA's update is scaled by alpha / rank
  learning_rate: 0.001            # of LoRA
  head_learning_rate: 0.0005      # of the head
  weight_decay: 0.01              # of AdamW
  batch_size: 32                  # questions in a training step
  head_epochs: 10                 # the head first learns alone, from cached features, which is nearly free
  epochs: 2                       # of LoRA and the head together, at most; 0 trains the head only
  patience: 2                     # epochs without a gain before training stops
  stop_on: loss                   # what early stopping watches
  reserved_share: 0.5             # of validation images, kept unseen for the final calibration
  seed: 0                         # combined with the task's id

# Keys of `expert` that differ for one task, such as `receipts: {epochs: 6}`
expert_by_task:

# Each expert's answers to each task
tables:
  train_rows: 5000                # training rows of each task that get utilities; null for all
  top_logits: null                # keep only each row's largest logits, to save disk; null for all
  proposals: 3                    # answers that a generative expert proposes for each question

# Which experts to ask
router:
  kind: utility                   # utility, task_id, autoencoder, prototype, or your own: file.py:Class
  # those of a router of your own
  settings: {}
  entropy: 0.1                    # lambda: the weight of the entropy bonus, or the prototypes' temperature
  buffer: 500                     # all the rows kept from earlier tasks
  calibration_share: 0.4          # of the buffer, set aside for calibration and abstention
  utility: expected               # an expert's expected score, or the score of its top answer
  rows: both                      # the rows that it learns from: train, val or both
  anchor: 0.1                     # weight of a task-ID cross-entropy
  # any of question (embedded), fused (the backbone's feature), image (pooled)
  inputs: [question, fused, image]
  # widths of the hidden layers
  hidden: [64, 64]
  learning_rate: 0.001            # of Adam
  batch_size: 128                 # rows of the task, and as many of the buffer
  epochs: 5                       # over the task's rows
  min_steps: 100                  # small tasks train for at least this long
  seed: 0                         # of the router's weights and of the buffer's sample

# How to pool their answers
aggregate:
  top_k: 3                        # experts pooled for each question
  scaling: none                   # of each expert's logits: none, temperature or vector
  calibrate: true                 # map the pooled probability to an expected score
  selector: true                  # calibrate each task on its own rows, at its own step
  pooling: mixture                # mixture (the weighted sum), or your file.py:Class
  # those of a pooling rule of your own
  pooling_settings: {}

# When to withhold an answer
abstain:
  threshold: auto                 # least confidence of an answer, or {task: it}; auto is 0.5 unless risk is set
  risk: null                      # the error rate to accept among answers, or {task: it}, or null
  delta: 0.1                      # the chance that this guarantee fails
  estimate: false                 # where risk cannot be certified, take a threshold with no guarantee
  unfamiliar: true                # abstain on input unlike that of every task
  false_alarms: 0.05              # the share of a task's own input that may be unfamiliar

# The paper's analyses, from the tables
studies:
  # all, or a list from: claims, routers, components, per_task, scaling, entropy, top_k, buffer, orders, overlap
  run: []
  seeds: 3                        # router seeds that each row is averaged over
  orders: 6                       # task orders in `orders`, the stream's own first
  # the values of lambda in `entropy`
  entropies: [0.0, 0.1, 0.2, 0.5, 1.0]
  # the sizes in `buffer`, besides router.buffer
  buffers: [0, 200, 2000, 10000]

# Other methods to compare with
baselines:
  # the blocks below, and variants, to compare with
  methods: []
  # a name for a method with other settings: {er_50: {method: er, memory: 50}}
  variants: {}
  train: adapters                 # LoRA above the cut, or all of the backbone's layers
  backbone_learning_rate: 0.0001  # when the backbone trains
  joint:                          # all tasks at once: not continual
    pace: 0.3                     # multiplies the learning rates
  naive:                          # plain fine-tuning
    pace: 0.3                     # multiplies the learning rates
  ewc:                            # elastic weight consolidation
    pace: 1.0                     # multiplies the learning rates
    weight: 1000.0                # of the penalty
    rows: 100                     # of a task, for its Fisher information
  mas:                            # memory-aware synapses
    pace: 1.0                     # multiplies the learning rates
    weight: 1.0                   # of the penalty
    rows: 512                     # of a task, for its importances
  er:                             # experience replay
    pace: 1.0                     # multiplies the learning rates
  der:                            # replay of logits
    pace: 1.0                     # multiplies the learning rates
    alpha: 0.3                    # weight of the stored logits
  derpp:                          # replay of logits and labels
    pace: 1.0                     # multiplies the learning rates
    alpha: 0.3                    # weight of the stored logits
    beta: 1.0                     # weight of the stored labels
  gem:                            # gradient episodic memory
    pace: 1.0                     # multiplies the learning rates
    margin: 0.5                   # least share of each old task's gradient
  cvs:                            # replay, with features kept coherent
    pace: 1.0                     # multiplies the learning rates
    alpha: 100.0                  # weight of coherence with the last model
    beta: 1.0                     # weight of coherence with old answers' centres
  vqacl:                          # replay, with retrieved prototypes
    pace: 0.3                     # multiplies the learning rates
    image_prototypes: 10          # clusters that stand in for categories
  dualprompt:                     # prompts in attention
    pace: 1.0                     # multiplies the learning rates
    length: 5                     # of each prompt
  inflora:                        # LoRA that avoids old inputs
    pace: 0.3                     # multiplies the learning rates
    rank: 10                      # of each task's branch
    energy: 0.95                  # share of the first task's inputs to guard
    rows: 512                     # of a task, for the covariance of its inputs
  ldam:                           # wider margins for rare answers
    pace: 1.0                     # multiplies the learning rates
    margin: 0.5                   # of the rarest answer, as a cosine
  gcl:                            # more noise on rare answers' logits
    pace: 1.0                     # multiplies the learning rates
    margin: 0.03                  # largest noise on a cosine
  er_ldam:                        # ldam with replay
    pace: 1.0                     # multiplies the learning rates
    margin: 0.03                  # of the rarest answer, as a cosine
  er_gcl:                         # gcl with replay
    pace: 1.0                     # multiplies the learning rates
    margin: 0.15                  # largest noise on a cosine
  clt:                            # balanced prototypes, alignment and replay
    pace: 1.0                     # multiplies the learning rates
    weight: 5.0                   # lambda, of feature alignment
    epsilon: 1.0                  # Sinkhorn's regularisation
    marginal: uniform             # over prototypes: uniform as published, or the batch's labels
    orthogonal: always            # at every step as in the code, or once a task as in the supplement
  ranpac:                         # ridge regression on random features
    pace: 0.3                     # multiplies the learning rates
    width: 2000                   # random features; the paper has 10000

# Which answers count as rare
long_tail:
  head_above: 100                 # a head answer has more training rows in its task than this
  tail_below: 20                  # a tail answer has fewer; the rest are middle

# What the report shows
report:
  examples: 6                     # test questions shown with their images; 0 keeps all of them out
  # of reports/figures: svg, pdf and/or png
  figure_formats: [svg, pdf]

# Where and how the work runs; changing it reruns nothing
compute:
  device: auto                    # auto, cpu, mps, cuda or cuda:N
  pass_rows: null                 # most rows in one pass, if memory is short; gradients then accumulate
  checkpoint_seconds: 60.0        # between checkpoints of an expert in training
  check_disk: true                # refuse long work that the disk may not hold
  ray: null                       # spread jobs with Ray: local, or a cluster's host:port
  cpus_per_job: 1                 # that Ray sets aside for a job

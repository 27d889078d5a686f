# All baselines, with sweeps of CLT-VQA's lambda and of memory
baselines:
  methods: [joint, naive, ewc, mas, er, der, derpp, gem, cvs, vqacl, dualprompt, inflora,
            ldam, gcl, er_ldam, er_gcl, clt, ranpac,
            clt_weight_0, clt_weight_1, clt_weight_3, clt_weight_7, clt_weight_9,
            clt_memory_100, clt_memory_2000, er_memory_100, er_memory_2000, er_cosine]
  variants:
    clt_weight_0: {method: clt, weight: 0}
    clt_weight_1: {method: clt, weight: 1}
    clt_weight_3: {method: clt, weight: 3}
    clt_weight_7: {method: clt, weight: 7}
    clt_weight_9: {method: clt, weight: 9}
    clt_memory_100: {method: clt, memory: 100}
    clt_memory_2000: {method: clt, memory: 2000}
    er_memory_100: {method: er, memory: 100}
    er_memory_2000: {method: er, memory: 2000}
    # er_ldam and er_gcl without their losses
    er_cosine: {method: er, head: cosine, pace: 1}

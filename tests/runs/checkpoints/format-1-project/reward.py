import troupe_reward

troupe_reward.serve(lambda response: len(set(response)) / 4)

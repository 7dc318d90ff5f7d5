# The dspark command.

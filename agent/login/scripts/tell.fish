# Lists the names of the functions that fish did not bring itself, and then those functions.
set -l names
for name in (functions --all --names)
    set -l place (functions --details -- $name)
    string match -q -- "$__fish_data_dir/*" $place; or string match -q -- 'embedded:*' $place
    or set -a names $name
end
begin
    echo $names
    for name in $names
        functions -- $name
    end
end | "$DTRAIN_LOGIN_AGENT" tell-login "$DTRAIN_LOGIN_FOLDER/told"

from missiondeck_console.cli.main import main

main()
